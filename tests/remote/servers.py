"""Servers on loopback. scripts/test-servers.sh installs nginx, SeaweedFS for S3, and Azurite.

As a program, `servers.py KIND FOLDER` serves a folder for the benchmarks. It prints its URL and
options. Each line of input sets the latency, and is answered with the ranges sent since the last.
"""

import base64
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

from fault_proxy import FaultProxy
from gcs_server import Buckets, GcsHandler
from hub_server import HubHandler, Repositories
from isolation import ENVIRONMENT, server_context
from small_server import serving

KEY, SECRET = "dummy-key-id", "dummy-secret-value"

_INSTALLED = Path(__file__).parents[2] / ".venv/servers"
_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{ worker_connections 1024; }}
http {{
    access_log off; default_type application/octet-stream; client_max_body_size 0;
    absolute_redirect off; keepalive_requests 1000000; keepalive_timeout 1h;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    server {{
        listen 127.0.0.1:{port}; root files; autoindex on;
        dav_methods PUT; create_full_put_path on;
        location /unlisted/ {{ autoindex off; }}
        location ~ ^(?<folder>.*)/download$ {{
            if ($args ~ "=(\\d+)$") {{ set $file $1; rewrite ^ $folder/$file last; }}
        }}
    }}
}}
"""


def program(name):
    places = [
        _INSTALLED / "usr/sbin",
        _INSTALLED / "seaweedfs/bin",
        _INSTALLED / "node/bin",
        os.environ["PATH"],
        "/usr/sbin",
    ]
    return shutil.which(name, path=os.pathsep.join(map(str, places)))


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def _proxy(port, has_tls):
    proxy = FaultProxy(port, server_context() if has_tls else None)
    yield proxy
    proxy.go_away()


@contextmanager
def _running(command, folder, port, has_tls=False):
    assert all(command), "a server is missing: run scripts/test-servers.sh"
    if shutil.which("setpriv"):  # so that the server ends even if this process is killed
        command = ["setpriv", "--pdeathsig=KILL", *command]
    with open(folder / "output", "wb") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        for _ in range(1200):
            assert process.poll() is None, (folder / "output").read_text()[-3000:]
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        with _proxy(port, has_tls) as proxy:
            yield proxy
    finally:
        process.kill()
        process.wait()


class Server:
    """What is put goes straight to the server. `root` and `options` lead through the proxy.

    An object store also has a `public` root, and `address`, the options less the credentials.
    """

    spell = staticmethod(str)

    def __init__(self, proxy, root, options):
        self.proxy, self.root, self.options = proxy, root, options
        self._numbers = itertools.count()

    def reset(self):
        self.proxy.reset()

    def listings(self):
        return list(filter(self.is_listing, self.proxy.log))

    def refuse_listings(self):
        """As an object store does, it then won't tell that a file is missing either."""
        self.proxy.choose = lambda r: "403" if self.is_listing(r) else "missing as 403"

    def put(self, folder, name=None, root=None):
        """The URL of a new copy of a local folder."""
        url = f"{root or self.root}/{name or f'set{next(self._numbers)}'}"
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        for first in range(0, len(files), 8):
            some = files[first : first + 8]
            self.write_at_once({f"{url}/{p.relative_to(folder)}": p.read_bytes() for p in some})
        return url

    def write(self, url, data):
        self.write_at_once({url: data})


class Http(Server):
    def __init__(self, proxy, folder):
        super().__init__(proxy, f"http{'s' * bool(proxy.tls)}://127.0.0.1:{proxy.port}", {})
        self.folder = folder

    def is_listing(self, request):
        return request.path.endswith("/")

    def write_at_once(self, files):
        # nginx's ETag has the time in whole seconds.
        moment = 1_600_000_000 + next(self._numbers)
        for url, data in files.items():
            name = url.removeprefix(self.root + "/")
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / "draft").write_bytes(data)
            os.utime(self.folder / "draft", (moment, moment))
            (self.folder / "draft").replace(self.folder / name)

    def read(self, url):
        return (self.folder / url.removeprefix(self.root + "/")).read_bytes()

    def remove(self, url):
        (self.folder / url.removeprefix(self.root + "/")).unlink()

    spell = staticmethod(quote)


class S3(Server):
    public = "s3://public"

    def __init__(self, proxy):
        import s3fs

        keys = {"key": KEY, "secret": SECRET}
        self.address = {"endpoint_url": f"http://127.0.0.1:{proxy.port}"}
        super().__init__(proxy, "s3://bucket", keys | self.address)
        direct = f"http://127.0.0.1:{proxy.upstream_port}"
        self.system = s3fs.S3FileSystem(**keys, endpoint_url=direct, use_listings_cache=False)
        for bucket in ("bucket", "public"):
            self.system.mkdir(bucket)
        self.read, self.remove = self.system.cat_file, self.system.rm_file
        self.write_at_once = self.system.pipe

    def is_listing(self, request):
        return "list-type" in request.path


class Gcs(Server):
    public = "gs://public"

    def __init__(self, proxy, buckets):
        self.address = {"endpoint_url": f"https://127.0.0.1:{proxy.port}"}
        super().__init__(proxy, "gs://bucket", {"token": SECRET, **self.address})
        self.state = buckets

    def is_listing(self, request):
        return request.method == "GET" and request.path.partition("?")[0].endswith("/o")

    def write_at_once(self, files):
        for url, data in files.items():
            self.state.put(url.removeprefix("gs://"), data)

    def read(self, url):
        return self.state.objects[url.removeprefix("gs://")][1]

    def remove(self, url):
        del self.state.objects[url.removeprefix("gs://")]


class Azure(Server):
    public, account, key = "az://public", "account", base64.b64encode(SECRET.encode()).decode()

    def __init__(self, proxy):
        from azure.storage.blob import BlobServiceClient

        host = f"127.0.0.1:{proxy.port}/{self.account}"
        self.address = {"account_name": self.account, "account_host": host}
        super().__init__(proxy, "az://bucket", {"account_key": self.key, **self.address})
        direct = f"http://127.0.0.1:{proxy.upstream_port}/{self.account}"
        keys = {"account_name": self.account, "account_key": self.key}
        self._client = BlobServiceClient(direct, keys)
        self._client.create_container("bucket")
        self._client.create_container("public", public_access="container")

    def blob(self, url):
        return self._client.get_blob_client(*url.removeprefix("az://").split("/", 1))

    def is_listing(self, request):
        return "comp=list" in request.path

    def write_at_once(self, files):
        for url, data in files.items():
            self.blob(url).upload_blob(data, overwrite=True)

    def read(self, url):
        return self.blob(url).download_blob().readall()

    def remove(self, url):
        self.blob(url).delete_blob()


class Hub(Server):
    public = "hf://datasets/owner/public"

    def __init__(self, proxy, repositories):
        self.address = {"endpoint": f"https://127.0.0.1:{proxy.port}"}
        super().__init__(proxy, "hf://datasets/owner/set", {"token": SECRET, **self.address})
        self.state = repositories
        repositories.commit("set", {})

    def is_listing(self, request):
        return "/tree/" in request.path

    def write_at_once(self, files):
        places = [url.split("/", 5)[4:] for url in files]
        changes = {path: data for (_, path), data in zip(places, files.values(), strict=True)}
        self.state.commit(places[0][0], changes)

    def read(self, url):
        repository, path = url.split("/", 5)[4:]
        return self.state.blobs[self.state.files(repository)[path]]

    def remove(self, url):
        self.write(url, None)


@contextmanager
def _small(kind, handler, state_type):
    with serving(handler, state := state_type(SECRET)) as port, _proxy(port, True) as proxy:
        yield kind(proxy, state)


@contextmanager
def nginx(has_tls=False):
    with tempfile.TemporaryDirectory(prefix="uringpipe-") as name:
        folder, (port,) = Path(name), _free_ports(1)
        (folder / "nginx.conf").write_text(_NGINX.format(port=port))
        command = [program("nginx"), "-p", name, "-c", "nginx.conf"]
        with _running(command, folder, port, has_tls) as proxy:
            yield Http(proxy, folder / "files")


@contextmanager
def azurite():
    with tempfile.TemporaryDirectory(prefix="uringpipe-") as name:
        (port,) = _free_ports(1)
        command = [
            *("env", f"AZURITE_ACCOUNTS={Azure.account}:{Azure.key}", program("node")),
            _INSTALLED / "azurite/node_modules/.bin/azurite-blob",
            *("--disableTelemetry", "--blobHost", "127.0.0.1", "--blobPort", str(port)),
            *("--inMemoryPersistence", "--silent", "--skipApiVersionCheck"),
        ]
        with _running(command, Path(name), port, has_tls=True) as proxy:
            yield Azure(proxy)


@contextmanager
def seaweedfs():
    with tempfile.TemporaryDirectory(prefix="uringpipe-") as name:
        folder, parts = Path(name), ("s3", "master", "volume", "filer")
        flags = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        ports = _free_ports(len(flags))
        user = {"name": "tests", "actions": ["Admin", "Read", "Write", "List"]}
        user["credentials"] = [{"accessKey": KEY, "secretKey": SECRET}]
        anyone = {"name": "anonymous", "actions": ["Read:public", "List:public"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user, anyone]}))
        command = [
            # For a second volume it would wait until 15 s after its start.
            *("env", "WEED_MASTER_VOLUME_GROWTH_COPY_1=1"),
            *(program("weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=4096", "-volume.max=64"),
            *("-volume.minFreeSpace=0", "-master.peers=none", "-master.electionTimeout=1s"),
            *("-s3", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-s3.config=s3.json"),
            *(f"-{part}.localSocket={name}/{part}.sock" for part in ("s3", "filer")),
            *(f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)),
        ]
        with _running(command, folder, ports[0]) as proxy:
            yield S3(proxy)


KINDS = {
    "http": nginx,
    "https": partial(nginx, has_tls=True),
    "s3": seaweedfs,
    "gs": partial(_small, Gcs, GcsHandler, Buckets),
    "az": azurite,
    "hf": partial(_small, Hub, HubHandler, Repositories),
}


def serve(kind, folder):
    if not program({"s3": "weed", "http": "nginx"}[kind]):
        return print("null", flush=True)
    os.environ.update(ENVIRONMENT)
    with KINDS[kind]() as server:
        facts = {"url": server.put(folder), "options": server.options, "environment": ENVIRONMENT}
        print(json.dumps(facts), flush=True)
        for line in sys.stdin:
            log, server.proxy.log, server.proxy.latency_s = server.proxy.log, [], float(line)
            ranges = [
                (r.path.rpartition("/")[2], int(r.range[6:].partition("-")[0]), r.bytes)
                for r in log
                if r.range
            ]
            print(json.dumps(ranges), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
