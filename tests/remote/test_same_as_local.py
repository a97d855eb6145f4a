"""A URL gives what a local copy gives."""

import json
import pickle
import shutil
import warnings
from functools import partialmethod
from itertools import islice

import pytest
import torch
from data_sets import ID, KINDS, batches, ids, numbered, pipe_over, until_error
from torch.utils.data import ChainDataset, DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import uringpipe as up

COUNTS = [40, 0, 25, 31, 9]


def both(server, folder, kind="plain", **options):
    url = server.put(folder)
    return pipe_over(folder, kind, **options), pipe_over(
        url, kind, storage_options=server.options, **options
    )


@pytest.mark.parametrize("kind", KINDS)
def test_orders_and_states(server, tmp_path, kind):
    folder = numbered(tmp_path / "set", [9, 14] if kind == "files" else COUNTS, kind, padding=300)
    local, remote = both(server, folder, kind, batch_size=4)
    assert len(remote) == len(local)
    variants = [{}, {"shuffle": True, "shuffle_bytes": 9000, "rank": 1, "world_size": 2}]
    variants += [{"shuffle": "global"}] * (kind == "plain" and not server.options)
    variants += [{"shuffle": True, "index": False}] * (kind == "gzip")
    for options in variants:
        here, there = local.replace(**options), remote.replace(**options)
        expected = batches(here.replace())
        assert batches(there.replace()) == expected and len(expected) > 2
        # From the local copy to the URL, and back.
        assert batches(islice(here, 1)) == expected[:1]
        there.load_state_dict(json.loads(json.dumps(here.state_dict())))
        assert batches(islice(there, 1)) == expected[1:2]
        here.load_state_dict(there.state_dict())
        assert batches(here) == expected[2:]


def test_names(server, tmp_path):
    source = numbered(tmp_path / "source", [1] * 12)
    names = [f"train-{i:05d}-of-00004.tfrecord" for i in range(4)]
    names += ["a b+c", "sub/x1", "sub/x2", "sub-2/x1", "sub/deep/x3", "sub/.y", "_temporary/x1"]
    for name, path in zip([*names, "README.md"], sorted(source.iterdir()), strict=True):
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "set" / name)
    url = server.put(tmp_path / "set")
    for name in (
        *("", "/", "/sub", "/train-*", "/train@4.tfrecord", "/train-0000[02]-*", "/sub/x1"),
        *("/train-{00000..00003}-of-00004.tfrecord", "/{sub,sub-2}/x1", "/*/x1", "/**/x*"),
        *("/s*", "/s*/", "/a *", "/**", "/_temporary/*", "/sub/.*"),
    ):
        try:
            local = up.ExamplePipe(f"{tmp_path}/set{name}", ID)
        except FileNotFoundError:
            with pytest.raises(FileNotFoundError, match="No data files"):
                up.ExamplePipe(url + name, ID, storage_options=server.options)
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)  # no shard is missing
            remote = up.ExamplePipe(url + name, ID, storage_options=server.options)
        assert remote.state_dict() == local.state_dict() and ids(remote) == ids(local), name
    for name in ("/absent", "/train@5.tfrecord", "/absent/*", "/z*"):
        with pytest.raises(FileNotFoundError, match=url):
            up.RecordPipe(url + name, storage_options=server.options)
    server.remove(f"{url}/{names[2]}")
    with pytest.raises(FileNotFoundError, match=f"1 of 4 shards is missing.*{names[2]}"):
        up.RecordPipe(f"{url}/train-*", storage_options=server.options)


def test_a_server_that_lists_nothing(http, tmp_path):
    folder = numbered(tmp_path / "source", [3, 4, 5, 6])
    for i, path in enumerate(sorted(folder.iterdir())):
        path.rename(folder / f"a-{i:05d}-of-00004")
    url = http.put(folder, "unlisted/set")
    assert ids(up.ExamplePipe(f"{url}/a@4", ID, shuffle=True)) == ids(
        up.ExamplePipe(folder, ID, shuffle=True)
    )
    with pytest.raises(PermissionError, match="403"):
        up.RecordPipe(f"{url}/a-*")


def not_resolving(server):
    return [request for request in server.proxy.log if "/resolve/" not in request.path]


def test_a_listing_is_not_a_request_for_each_file(store, tmp_path):
    folder = numbered(tmp_path / "set", [1] * 150)
    url = store.put(folder)
    for files in (url, f"{url}/part-*", [f"{url}/{p.name}" for p in sorted(folder.iterdir())]):
        store.proxy.reset()
        up.ExamplePipe(files, ID, storage_options=store.options)
        assert len(store.listings()) <= 1
        assert len(not_resolving(store)) <= 20  # with the two ends of eight files, for the state


def test_each_pass_lists_once(store, tmp_path):
    url = store.put(numbered(tmp_path / "set", [4] * 6))
    pipe = up.ExamplePipe(
        url, ID, storage_options=store.options, shuffle=True, rank=0, world_size=2
    )
    assert len(pipe) == 12
    store.proxy.reset()
    assert len([pipe.state_dict() for _ in pipe]) == 12
    assert sum(not request.range for request in store.proxy.log) == 1


def test_loose_files_from_a_datapipe(store, tmp_path):
    url = store.put(numbered(tmp_path / "set", [12], "files"))
    names = [f"{url}/{id:06d}.bin" for id in range(12)]
    assert ids(IterableWrapper(names).read_files(storage_options=store.options)) == list(range(12))
    assert len(not_resolving(store)) <= 13 + url.startswith("hf:")  # which asks for its commit
    names.insert(5, f"{url}/absent")
    seen, error = until_error(IterableWrapper(names).read_files(storage_options=store.options))
    assert ids(seen) == list(range(5)) and isinstance(error, FileNotFoundError)


def test_forking_in_the_middle_of_a_pass(server, tmp_path):
    folder = numbered(tmp_path / "set", COUNTS, padding=3000)
    _, remote = both(server, folder, queue_depth=2, channel_bytes=64 << 10, cache_bytes=200_000)
    steps = iter(remote)
    first = ids(islice(steps, 10))
    other = DataLoader(remote.replace(batch_size=200), None, num_workers=1)
    assert ids(other) == first + ids(steps) == list(range(105))


def test_a_listing_of_several_pages(store, tmp_path, monkeypatch):
    from azure.storage.blob.aio import ContainerClient
    from s3fs import S3FileSystem

    call, walk = S3FileSystem._call_s3, ContainerClient.walk_blobs

    def in_small_pages(self, method, *arguments, **options):
        return call(
            self, method, *arguments, **options, **{"MaxKeys": 3} if "list" in method else {}
        )

    url = store.put(numbered(tmp_path / "set", [1] * 11))
    monkeypatch.setattr(S3FileSystem, "_call_s3", in_small_pages)
    monkeypatch.setattr(ContainerClient, "walk_blobs", partialmethod(walk, results_per_page=3))
    if hasattr(store, "state"):
        monkeypatch.setattr(store.state, "page_size", 3)
    store.proxy.choose = lambda request: (
        "503" if len(store.listings()) % 2 and store.is_listing(request) else None
    )
    pipe = up.ExamplePipe(url, ID, storage_options=store.options)
    assert len(store.listings()) == 8 and ids(pipe) == list(range(11))


def test_local_and_remote_files_in_one_pass(http, tmp_path, backend):
    folder = numbered(tmp_path / "set", COUNTS, padding=3000)
    url, local = http.put(folder), sorted(folder.iterdir())
    mixed = [f"{url}/{path.name}" if i % 2 == 0 else str(path) for i, path in enumerate(local)]
    for options in ({"direct": True}, {"shuffle": True}, {"queue_depth": 1, "channel_bytes": 9999}):
        assert ids(up.ExamplePipe(mixed, ID, **options)) == ids(
            up.ExamplePipe(local, ID, **options)
        )
    assert ids(IterableWrapper(mixed).read_examples(ID)) == list(range(sum(COUNTS)))


def test_loose_files(server, tmp_path):
    sizes = {"a/0.jpg": 0, "a/1.jpg": 5, "b c/2.jpg": (1 << 20) + 7}
    for name, size in sizes.items():
        (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((bytes(range(251)) * 5000)[:size])
        path.with_suffix(".txt").write_text(name)
    url = server.put(tmp_path / "set")
    pipe = up.FilePipe(url, sidecars=[".txt"], storage_options=server.options)
    assert list(pipe) == [
        (f"{url}/{server.spell(name)}", (tmp_path / "set" / name).read_bytes(), name.encode())
        for name in sizes
    ]
    assert pipe.stats().requests <= 8
    server.remove(f"{url}/a/1.txt")
    with pytest.raises(FileNotFoundError, match=r"a/1\.txt"):
        list(pipe)


def test_forked_workers(server, tmp_path):
    local, remote = both(server, numbered(tmp_path / "set", COUNTS), batch_size=8, shuffle=True)
    assert len(remote) == 14  # so the parent has connections, and a loop, when it forks
    workers = {"batch_size": None, "num_workers": 2}
    assert batches(DataLoader(remote, **workers)) == batches(DataLoader(local, **workers))
    assert batches(remote) == batches(local)


@pytest.mark.parametrize("kinds", [["s3"], ["https", "gs", "az", "hf"]], ids="+".join)
def test_a_spawned_worker(started, tmp_path, kinds):
    """Spawning is slow, so drivers share one. S3 is apart, as its server may be missing."""
    folder = numbered(tmp_path / "set", COUNTS)
    pairs = [both(started(kind), folder, batch_size=8, shuffle=True) for kind in kinds]
    chained = ChainDataset([remote.as_dataset() for _, remote in pairs])
    loader = DataLoader(chained, None, num_workers=1, multiprocessing_context="spawn")
    assert batches(loader) == batches(pairs[0][0]) * len(kinds)


def test_subsets_and_random_access(server, tmp_path):
    local, remote = both(server, numbered(tmp_path / "set", COUNTS, padding=200))
    for records in (slice(30, 70), [104, 3, 3, 41, 40, 39]):
        assert ids(remote.replace(records=records)) == ids(local.replace(records=records))
    assert list(map(ids, remote.split([0.8, 0.2]))) == list(map(ids, local.split([0.8, 0.2])))
    dataset, order = remote.as_map(), torch.randperm(105)[:30].tolist()
    assert ids(DataLoader(dataset, 8, sampler=order, num_workers=1)) == order
    server.proxy.reset()
    assert ids(dataset.__getitems__(list(range(8, 24)))) == list(range(8, 24))
    assert len(not_resolving(server)) <= 4  # neighbours are merged
    assert sum(request.bytes for request in server.proxy.log) < 16 * 300


def test_idx_files(server, tmp_path):
    from uringpipe.cli import main

    folder = numbered(tmp_path / "set", COUNTS, padding=2000)
    assert main(["index", str(folder), "--export", str(tmp_path / "idx")]) == 0
    url, expected = server.put(folder), ids(up.ExamplePipe(folder, ID, shuffle=True))
    for index in (tmp_path / "idx", server.put(tmp_path / "idx")):
        pipe = up.ExamplePipe(url, ID, index=index, shuffle=True, storage_options=server.options)
        server.proxy.reset()
        assert len(pipe) == len(expected) and not server.proxy.reads()
    assert ids(pipe) == expected


def test_other_drivers(tmp_path):
    """These say nothing of versions as they read, and most have no coroutines."""
    import fsspec

    folder = numbered(tmp_path / "set", COUNTS)
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "set")
    fsspec.filesystem("memory").put(str(folder), "/drivers", recursive=True)
    local = up.ExamplePipe(folder, ID, shuffle=True)
    state, expected = local.state_dict(), ids(local)
    for url in ("memory://drivers", folder.as_uri(), f"zip://set/part-*::{archive}"):
        pipe = pickle.loads(pickle.dumps(up.ExamplePipe(url, ID, shuffle=True)))
        assert pipe.state_dict() == state and ids(pipe) == expected
    fsspec.filesystem("memory").rm("/drivers", recursive=True)


def test_features_are_inferred_and_keys_checked(store, tmp_path):
    url = store.put(numbered(tmp_path / "set", [3]))
    assert list(up.infer_features(url, storage_options=store.options)) == ["id", "padding"]
    with pytest.raises(up.ParseError, match="they have 'id'"):
        list(
            up.ExamplePipe(
                url, {"ID": up.VarLenFeature(torch.int64)}, storage_options=store.options
            )
        )
