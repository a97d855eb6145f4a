"""What each kind of storage does in its own way: logins, rights, signatures and limits."""

import json
import sys
import threading
import time
from email.utils import formatdate
from itertools import islice

import pytest
import tfds_folders
from data_sets import ID, ids, numbered, pipe_over, plain, script, until_error
from fsspec.asyn import AsyncFileSystem
from servers import KEY, SECRET
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import uringpipe as up
from uringpipe.storage.network import attempts

SMALL_READS = {"queue_depth": 4, "channel_bytes": 128 << 10}


@pytest.fixture
def folder(tmp_path):
    return numbered(tmp_path / "set", [10] * 6, padding=4000)


@pytest.mark.parametrize("kind", ["gs", "hf"])
def test_the_small_servers_satisfy_the_real_file_systems(started, folder, kind):
    server = started(kind)
    url, path = server.put(folder), folder / "part-00003"
    if kind == "gs":
        from gcsfs.core import GCSFileSystem as System
    else:
        from huggingface_hub import HfFileSystem as System
    system = System(**server.options, skip_instance_cache=True)
    sizes = {
        name.rpartition("/")[2]: f["size"] for name, f in system.find(url, detail=True).items()
    }
    assert sizes == {path.name: path.stat().st_size for path in folder.iterdir()}
    assert system.cat_file(f"{url}/{path.name}", start=5, end=900) == path.read_bytes()[5:900]


def test_a_file_that_is_replaced_or_added_after_a_listing(server, folder):
    url, options = server.put(folder), {"storage_options": server.options, "cache_bytes": 1 << 20}
    names = [f"{url}/part-00000", f"{url}/new"]
    assert ids(pipe_over(url, **options)) == list(range(60))
    streamed = IterableWrapper(names[:1]).read_examples(ID, **options)
    assert ids(streamed) == list(range(10))
    server.write_at_once(dict.fromkeys(names, (folder / "part-00001").read_bytes()))
    assert ids(streamed) == list(range(10, 20))
    assert ids(pipe_over(names, **options)) == [*range(10, 20)] * 2


def test_the_right_to_read_and_not_to_list(blobs, folder):
    url = blobs.put(folder)
    blobs.refuse_listings()
    options = {"storage_options": blobs.options, "shuffle": True}
    for names in (
        f"{url}/part-{{00000..00005}}",
        [f"{url}/{p.name}" for p in sorted(folder.iterdir())],
    ):
        assert ids(pipe_over(names, **options)) == ids(pipe_over(folder, shuffle=True))
    for name in ("part-*", "absent"):
        with pytest.raises(PermissionError) as caught:
            pipe_over(f"{url}/{name}", **options)
    assert caught.value.filename == f"{url}/absent"


def test_a_tensorflow_dataset_whose_missing_files_are_refused(blobs, tmp_path):
    features = {"id": tfds_folders.tensor("int64"), "label": tfds_folders.label(2)}
    records = [{"id": [id], "label": [id % 2]} for id in range(4)]
    folder = tfds_folders.prepare(tmp_path / "set", features, {"train": [records]})
    url, local = blobs.put(folder), up.TfdsPipe(folder, "train")
    blobs.refuse_listings()
    remote = up.TfdsPipe(url, "train", storage_options=blobs.options)
    assert remote.info == local.info and plain(list(remote)) == plain(list(local))
    with pytest.raises(PermissionError, match=r"absent/dataset_info\.json"):
        up.TfdsPipe(f"{url}/absent", "train", storage_options=blobs.options)
    # A file that a listing shows isn't missing.
    blobs.proxy.choose = lambda request: "403" if "features.json" in request.path else None
    with pytest.raises(PermissionError, match=r"features\.json"):
        up.TfdsPipe(url, "train", storage_options=blobs.options)


def test_without_credentials(store, folder, monkeypatch):
    """Public data is read, or the error names the option that reads it."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    private, public = store.put(folder), store.put(folder, root=store.public)
    with pytest.raises(PermissionError, match="for public data storage_options=") as caught:
        pipe_over(private, storage_options=store.address)
    assert len(store.proxy.log) <= 2
    named = caught.value.strerror.partition("storage_options=")[2]
    option = json.loads(named.lower())
    assert ids(pipe_over(public, storage_options=store.address | option)) == list(range(60))
    if "token" in option:  # those drivers go on without credentials by themselves
        assert ids(pipe_over(public, storage_options=store.address)) == list(range(60))


@pytest.fixture
def pauses(monkeypatch):
    """The long pauses between attempts, which are noted and not waited for."""
    noted, sleep = [], attempts.asyncio.sleep

    async def note(seconds, *more):
        noted.extend([seconds] * (seconds > 20))
        await sleep(0 if seconds > 20 else seconds, *more)

    monkeypatch.setattr(attempts.asyncio, "sleep", note)
    return noted


def test_a_server_that_says_how_long_to_wait(server, folder, pauses):
    faults = [
        (429, {"Retry-After": "100"}),
        (429, {"RateLimit": '"resolvers";r=0;t=200'}),
        (503, {"Retry-After": formatdate(time.time() + 305, usegmt=True)}),
        (503, {"RateLimit": '"api";r=499;t=250', "Retry-After": "soon"}),
    ]
    url, reads = server.put(folder), faults.copy()

    def choose(request):
        left = reads if request.is_read else faults
        return left.pop(0) if left and (request.is_read or server.is_listing(request)) else None

    server.proxy.choose = choose
    assert ids(pipe_over(url, storage_options=server.options)) == list(range(60))
    assert sorted(round(pause, -2) for pause in pauses) == [100, 100, 200, 200, 300, 300]
    server.proxy.choose = lambda _: (429, {"Retry-After": "86400"})
    with pytest.raises(OSError, match="asks for a pause of 86400 s"):
        pipe_over(url, storage_options=server.options)


def test_a_pause_that_was_asked_for_is_not_time_to_retry(http, folder, monkeypatch):
    monkeypatch.setenv("URINGPIPE_RETRY_SECONDS", "0.5")
    monkeypatch.setattr(attempts, "_LEAST_SILENCE_S", 60)
    faults = [(429, {"Retry-After": "0.6"})] * 2
    http.proxy.choose = lambda _: faults.pop() if faults else None
    assert ids(pipe_over(f"{http.put(folder)}/part-00000")) == list(range(10))


def test_signed_urls_are_sent_as_they_are_spelt(http, folder):
    url = http.put(folder)
    signed = f"{url.removeprefix(http.root)}/part%2D00000?Key=a%2Fb%3A%7E&Signature=c%2B%3D"
    other_host = http.root.replace("127.0.0.1", "localhost")

    def choose(request):
        if request.path == "/moved":
            return 302, {"Location": other_host + signed}
        return None if request.path == signed else "403"

    http.proxy.choose = choose
    assert ids(pipe_over(http.root + signed)) == list(range(10))
    for options in (
        {},
        {"headers": {"Authorization": SECRET}},
        {"client_kwargs": {"headers": {"Authorization": SECRET}}},
    ):
        http.proxy.log.clear()
        moved = f"{http.root}/moved".replace("://", "://" if options else f"://{KEY}:{SECRET}@")
        assert ids(pipe_over(moved, storage_options=options, **SMALL_READS)) == list(range(10))
        assert all(("Authorization" in r.headers) == (r.path == "/moved") for r in http.proxy.log)
        assert any(r.is_read for r in http.proxy.log if r.path == "/moved") == (
            "client_kwargs" in options
        )
    with pytest.raises(PermissionError) as caught:
        pipe_over(f"{url}/part-00000?Signature=wrong")
    assert caught.value.filename == f"{url}/part-00000?***"


def test_a_directory_bucket_is_listed_by_folders(s3, folder):
    bucket = "tests--usw2-az1--x-s3"
    # The server has no such buckets, so the proxy answers for an empty one.
    options = {**s3.options, "config_kwargs": {"s3": {"disable_s3_express_session_auth": True}}}
    s3.proxy.choose = lambda request: "404"
    with pytest.raises(FileNotFoundError):
        pipe_over(f"s3://{bucket}/data/part-*", storage_options=options)
    assert ["prefix=data%2F&" in request.path for request in s3.listings()] == [True]


def test_objects_that_are_inflated_on_their_way(gs, az, folder):
    from azure.storage.blob import ContentSettings

    data, encoded = (folder / "part-00000").read_bytes(), ContentSettings(content_encoding="gzip")
    gs.state.put("bucket/encoded/a", data, contentEncoding="gzip")
    az.blob("az://bucket/encoded/a").upload_blob(data, content_settings=encoded, overwrite=True)
    for server in (gs, az):
        with pytest.raises(OSError, match="Content-Encoding: gzip"):
            list(pipe_over(f"{server.root}/encoded", storage_options=server.options))


def test_azures_folders_and_other_spellings(az, tmp_path):
    url = az.put(numbered(tmp_path / "set/a#1", [3], "files").parent)
    az.blob(f"{url}/a#1").upload_blob(b"", metadata={"hdi_isfolder": "true"})
    endpoint = f"BlobEndpoint=https://{az.address['account_host']}"
    options = {"connection_string": f"AccountName={az.account};AccountKey={az.key};{endpoint}"}
    for name in (url, f"{url}/a#1", f"{url}/a*/*".replace("az:", "abfs:")):
        assert ids(up.FilePipe(name, storage_options=options)) == [0, 1, 2]


def test_a_process_forks_and_ends_cleanly(gs, az, hf, folder):
    """A gRPC channel wouldn't survive the fork, and a child mustn't wait for the parent's loop."""
    code = """
        import json, os, signal, sys, grpc, uringpipe as up
        opened = []
        grpc.aio.secure_channel = lambda *arguments, **_: opened.append(arguments)
        pipes = [up.RecordPipe(url, storage_options=o) for url, o in json.loads(sys.argv[1])]
        counts = [len(pipe) for pipe in pipes]
        if not (child := os.fork()):
            signal.alarm(60)
            sys.exit([len(list(pipe)) for pipe in pipes] != counts)
        print(counts, os.waitpid(child, 0)[1], [len(list(pipe)) for pipe in pipes], opened)
    """
    done = script(code, json.dumps([(each.put(folder), each.options) for each in (gs, az, hf)]))
    assert done.stdout == "[60, 60, 60] 0 [60, 60, 60] []\n"
    assert "Unclosed" not in done.stderr and "Traceback" not in done.stderr


def hub_requests(hf):
    """The calls of the API, and the files that were resolved, since this was last asked."""
    log, hf.proxy.log = hf.proxy.log, []
    resolved = [r.path.partition("/resolve/")[2] for r in log if "/resolve/" in r.path]
    return sum(r.path.startswith("/api/") for r in log), resolved


def test_the_hub_is_asked_little(hf, tmp_path):
    url = hf.put(numbered(tmp_path / "set", [25] * 12, padding=8000))
    pipe = pipe_over(url, storage_options=hf.options, **SMALL_READS)
    assert ids(pipe) == list(range(300)) and pipe.stats().requests > 36
    calls, resolved = hub_requests(hf)
    assert calls <= 6 and len(resolved) == 12
    assert {name.partition("/")[0] for name in resolved} == {hf.state.heads["set", "main"]}
    assert ids(iter(pipe)) == list(range(300)) and hub_requests(hf) == (1, [])
    hf.state.key += 1
    assert ids(iter(pipe)) == list(range(300)) and len(hub_requests(hf)[1]) == 12
    assert not pipe.stats().retries
    assert len(ids(DataLoader(pipe, None, num_workers=2))) == 300 and hub_requests(hf)[0] <= 6


def test_the_hub_is_asked_about_many_files_at_once(hf, folder):
    data, url = (folder / "part-00000").read_bytes(), hf.put(folder)
    scattered, together = ([f"{url}/{n}{end}" for n in range(60)] for end in ("/a", "-a"))
    for make, names in (
        (up.RecordPipe, scattered),
        (lambda names, **options: IterableWrapper(names).read_records(**options), together),
    ):
        hf.write_at_once(dict.fromkeys(names, data))
        assert len(list(iter(make(names, storage_options=hf.options)))) == 600
        assert hub_requests(hf)[0] <= 12


def test_a_pass_keeps_to_one_commit(hf, folder):
    url, first = hf.put(folder), hf.state.heads["set", "main"]
    pipe = pipe_over(url, storage_options=hf.options, queue_depth=1, channel_bytes=16 << 10)
    steps = iter(pipe)
    seen = ids(islice(steps, 2))
    hf.write(f"{url}/part-00005", (folder / "part-00001").read_bytes())
    assert seen + ids(steps) == list(range(60)) and ids(pipe)[50:] == list(range(10, 20))
    hf.state.heads["set", "refs/convert/parquet"] = hf.state.heads["set", "v/1"] = first
    for revision in (first, "refs/convert/parquet", "v%2F1"):
        older = url.replace("owner/set", f"owner/set@{revision}")
        assert ids(pipe_over(older, storage_options=hf.options)) == list(range(60))
    for wrong in (url.replace("owner/set", "owner/set@absent"), "hf://datasets/set"):
        with pytest.raises(FileNotFoundError):
            pipe_over(wrong, storage_options=hf.options)


class Forgetful(AsyncFileSystem):
    """Objects in memory. It answers for one from its folder's listing, as many drivers do."""

    protocol = "forgetful"

    def __init__(self, objects, on_read):
        super().__init__()
        self.objects, self.on_read = objects.value, on_read

    async def _info(self, path):
        for info in await self._ls(self._parent(path), True):
            if info["name"] == path:
                return info
        raise FileNotFoundError(path)

    async def _ls(self, path, detail):
        if path not in self.dircache:
            self.dircache[path] = [
                {"name": name, "type": "file", "size": len(data), "etag": hash(data)}
                for name, data in self.objects.items()
                if name.startswith(f"{path}/")
            ]
        return self.dircache[path]

    async def _cat_file(self, path, start=None, end=None):
        self.on_read(path, end - start)
        return self.objects[path][start:end]


def test_a_driver_that_keeps_listings_and_names_no_version(folder, monkeypatch):
    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "forgetful", Forgetful)
    objects = threading.Event()  # any object that is told apart by its address
    objects.value = {f"b/{path.name}": path.read_bytes() for path in folder.iterdir()}

    def on_read(path, size):
        if "00005" in path and size > 1024:
            objects.value["b/part-00005"] = objects.value["b/part-00001"]

    pipe = pipe_over("forgetful://b", storage_options={"objects": objects, "on_read": on_read})
    seen, error = until_error(pipe)
    assert ids(seen) == list(range(50)) and "part-00005" in str(error) and "changed" in str(error)
    assert ids(pipe) == [*range(50), *range(10, 20)]
