"""Real servers on loopback: SeaweedFS for S3, and nginx for HTTP. scripts/test-servers.sh has them.

As a program, `servers.py KIND FOLDER` serves a folder for the benchmarks. It prints its URL and
options. Each line of input sets the latency, and is answered with the ranges sent since the last.
"""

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
from pathlib import Path
from urllib.parse import quote

from fault_proxy import FaultProxy

KEY, SECRET = "dummy-key-id", "dummy-secret-value"

# With these, no driver looks for an address, a key or a role anywhere else.
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_ACCESS_KEY_ID": "unused-key-id",
    "AWS_SECRET_ACCESS_KEY": "unused-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": "127.0.0.1",
}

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
def _running(command, folder, port):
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
        proxy = FaultProxy(port)
        yield proxy
        proxy.go_away()
    finally:
        process.kill()
        process.wait()


class Server:
    """What is put goes straight to the server. `root` and `options` lead through the proxy."""

    def __init__(self, proxy, root, options):
        self.proxy, self.root, self.options = proxy, root, options
        self._numbers = itertools.count()

    def put(self, folder, name=None):
        """The URL of a new copy of a local folder."""
        name = name or f"set{next(self._numbers)}"
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        for first in range(0, len(files), 8):
            some = files[first : first + 8]
            self._write({f"{name}/{path.relative_to(folder)}": path.read_bytes() for path in some})
        return f"{self.root}/{name}"

    def write(self, url, data):
        self.write_at_once({url: data})

    def write_at_once(self, files):
        self._write({url.removeprefix(self.root + "/"): data for url, data in files.items()})


class Http(Server):
    def __init__(self, proxy, folder):
        super().__init__(proxy, f"http://127.0.0.1:{proxy.port}", {})
        self.folder = folder

    def _write(self, files):
        # nginx's ETag has the time in whole seconds.
        moment = 1_600_000_000 + next(self._numbers)
        for name, data in files.items():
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
    def __init__(self, proxy):
        import s3fs

        keys = {"key": KEY, "secret": SECRET}
        super().__init__(
            proxy, "s3://bucket", {**keys, "endpoint_url": f"http://127.0.0.1:{proxy.port}"}
        )
        direct = f"http://127.0.0.1:{proxy.upstream_port}"
        self._system = s3fs.S3FileSystem(**keys, endpoint_url=direct, use_listings_cache=False)
        self._system.mkdir("bucket")
        self.read, self.remove = self._system.cat_file, self._system.rm_file

    def _write(self, files):
        self._system.pipe({f"bucket/{name}": data for name, data in files.items()})

    spell = staticmethod(str)


@contextmanager
def nginx():
    with tempfile.TemporaryDirectory(prefix="uringpipe-") as name:
        folder, (port,) = Path(name), _free_ports(1)
        (folder / "nginx.conf").write_text(_NGINX.format(port=port))
        with _running([program("nginx"), "-p", name, "-c", "nginx.conf"], folder, port) as proxy:
            yield Http(proxy, folder / "files")


@contextmanager
def seaweedfs():
    with tempfile.TemporaryDirectory(prefix="uringpipe-") as name:
        folder, parts = Path(name), ("s3", "master", "volume", "filer")
        flags = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        ports = _free_ports(len(flags))
        user = {"name": "tests", "actions": ["Admin", "Read", "Write", "List"]}
        user["credentials"] = [{"accessKey": KEY, "secretKey": SECRET}]
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        command = [
            *(program("weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=4096", "-volume.max=64"),
            "-volume.minFreeSpace=0",
            *("-s3", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-s3.config=s3.json"),
            *(f"-{part}.localSocket={name}/{part}.sock" for part in ("s3", "filer")),
            *(f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)),
        ]
        with _running(command, folder, ports[0]) as proxy:
            yield S3(proxy)


def serve(kind, folder):
    name, start = {"s3": ("weed", seaweedfs), "http": ("nginx", nginx)}[kind]
    if not program(name):
        return print("null", flush=True)
    os.environ.update(ENVIRONMENT)
    with start() as server:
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
