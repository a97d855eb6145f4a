"""TarPipe has the guarantees and the methods of the other pipes."""

import gzip
import io
import json
import pickle
import random
import shutil
import tarfile
from itertools import islice, pairwise

import fsspec
import pytest
import torch
from data_sets import ROOT
from tars import archive, members_of, numbered, write_shard
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import FileLister

import uringpipe as up
from uringpipe.cli import main
from uringpipe.sources.tfrecord.index import inflate_cache
from uringpipe.sources.tfrecord.index.scan import Scanner

LABEL = {"cls": up.FixedLenFeature((), torch.int64)}
EDGES = (0, 41, 41, 44, 101)
ALL = list(range(EDGES[-1]))


def write(folder, zipped=False):
    folder.mkdir(exist_ok=True)
    for shard, (start, stop) in enumerate(pairwise(EDGES)):
        data = archive(members_of(numbered(start, stop)), mtime=shard / 2)
        (folder / f"{shard}.tar").write_bytes(gzip.compress(data) if zipped else data)
    return folder


def labels(batches):
    return [n for batch in batches for n in batch["cls"].reshape(-1).tolist()]


WAYS = [(False, False), (False, True), (False, "global"), (True, False), (True, True)]


@pytest.mark.parametrize(("zipped", "shuffle"), WAYS)
def test_ranks_are_equal_and_share_each_sample_once(zipped, shuffle, tmp_path, backend):
    pipe = up.TarPipe(write(tmp_path, zipped), LABEL, batch_size=4, shuffle=shuffle)
    ranks = [pipe.replace(rank=rank, world_size=3) for rank in range(3)]
    epochs = [list(rank) for rank in ranks]
    assert {len(batches) for batches in epochs} == {len(ranks[0])}
    seen = [n for batches in epochs for n in labels(batches)]
    assert sorted(seen) == ALL and (labels(pipe) != ALL) == bool(shuffle)


@pytest.mark.parametrize(
    ("zipped", "shuffle", "index"),
    [*((*way, "auto") for way in WAYS), (False, False, False), (False, True, False)],
)
def test_a_state_gives_exactly_the_rest(zipped, shuffle, index, tmp_path):
    options = {"shuffle": shuffle, "shuffle_bytes": 60_000, "index": index}
    make = lambda: up.TarPipe(write(tmp_path, zipped), LABEL, batch_size=1, **options)  # noqa: E731
    pipe, seen, states = make(), [], []
    for batch in pipe:
        seen += labels([batch])
        states.append(json.dumps(pipe.state_dict()))
    for done in (1, 40, 41, 42, 44, 45, 77, 100):
        resumed = up.TarPipe(tmp_path, LABEL, batch_size=1, **options)
        resumed.load_state_dict(json.loads(states[done - 1]))
        assert labels(iter(resumed)) == seen[done:]


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_two_ranks_resume_as_three(shuffle, tmp_path):
    pipe = up.TarPipe(write(tmp_path), LABEL, batch_size=2, shuffle=shuffle, shuffle_bytes=60_000)
    seen = []
    for rank in range(2):
        old = pipe.replace(rank=rank, world_size=2)
        seen += labels(islice(running := iter(old), 9))
        state = old.state_dict()
        del running
    for rank in range(3):
        new = pipe.replace(rank=rank, world_size=3)
        new.load_state_dict(state)
        seen += labels(iter(new))
    assert sorted(seen) == ALL


@pytest.mark.parametrize("zipped", [False, True])
def test_subsets(zipped, tmp_path):
    pipe = up.TarPipe(write(tmp_path, zipped), LABEL)
    assert labels(pipe.replace(records=[100, 3, 3, 40, 41])) == [100, 3, 3, 40, 41]
    assert labels(pipe.replace(records=slice(38, 47))) == ALL[38:47]
    assert sorted(n for part in pipe.split([0.8, 0.2]) for n in labels(part)) == ALL


def test_maps_workers_streams_pickles_and_datapipes(tmp_path):
    pipe = up.TarPipe(write(tmp_path), LABEL)
    assert labels(pipe.as_map()[n] for n in (40, 0, 100)) == [40, 0, 100]
    assert sorted(labels(DataLoader(pipe, batch_size=8, num_workers=2))) == ALL
    assert labels(up.rebatch(pipe, 7)) == ALL
    assert labels(up.rebatch(up.TarPipe(tmp_path), 7, transform=_label)) == ALL
    assert labels(pickle.loads(pickle.dumps(pipe))) == ALL
    assert labels(FileLister(str(tmp_path)).read_tars(LABEL, batch_size=5)) == ALL
    assert labels(up.TarPipe(f"{tmp_path}/{{0..3}}.tar", LABEL, direct=True)) == ALL
    assert next(iter(up.TarPipe(tmp_path, batch_size=2))) == numbered(0, 2)


def _label(sample):
    return {"cls": int(sample["cls"])}


def test_a_gzip_shard_is_entered_midway(tmp_path, monkeypatch):
    monkeypatch.setattr(inflate_cache, "INTERVAL_BYTES", 1 << 16)
    rng = random.Random(0)
    samples = [sample | {"bin": rng.randbytes(9000)} for sample in numbered(0, 200)]
    (tmp_path / "a.tgz").write_bytes(gzip.compress(archive(members_of(samples), mtime=0.5), 1))
    pipe = up.TarPipe(tmp_path)
    assert len(pipe) == 200 and list(pipe) == samples
    late = pipe.replace(records=slice(180, 190))
    assert list(late) == samples[180:190] and late.stats().bytes_inflated < 500_000


@pytest.fixture
def bucket(tmp_path):
    system = fsspec.filesystem("memory")
    system.put(str(write(tmp_path / "shards")), "/tars", recursive=True)
    yield "memory://tars"
    system.rm("/tars", recursive=True)


def test_urls_give_what_local_files_do_and_a_portable_index_spares_the_scan(
    bucket, tmp_path, monkeypatch
):
    expected = labels(up.TarPipe(tmp_path / "shards", LABEL, shuffle=True))
    assert labels(up.TarPipe(bucket, LABEL, shuffle=True)) == expected
    assert main(["index", bucket, "--portable"]) == 0
    monkeypatch.setenv("URINGPIPE_CACHE", str(tmp_path / "another cache"))
    monkeypatch.delattr(Scanner, "scan")
    assert labels(up.TarPipe(bucket, LABEL, shuffle=True)) == expected


def test_an_index_is_never_taken_for_the_other_framing(tmp_path):
    shard = write_shard(tmp_path / "a.tar", numbered(0, 5))
    assert len(up.RecordPipe(shard)) == 1  # all of it is damage, and the cache now says so
    assert main(["index", str(shard), "--portable"]) == 0
    assert len(up.TarPipe(shard)) == 5 and len(up.RecordPipe(shard)) == 1
    with pytest.raises(ValueError, match="is for tar shards, and this pipe reads TFRecord files"):
        len(up.RecordPipe(shard, index=tmp_path / "uringpipe.index"))

    with up.RecordWriter(tmp_path / "b.tfrecord") as writer:
        writer.write(b"record")
    before = (tmp_path / "uringpipe.index").read_bytes()
    assert main(["index", str(tmp_path / "b.tfrecord"), "--portable"]) != 0
    assert (tmp_path / "uringpipe.index").read_bytes() == before
    (tmp_path / "a.idx").write_text("0 10240\n")
    with pytest.raises(ValueError, match="must be a portable index"):
        up.TarPipe(shard, index=tmp_path / "a.idx")


@pytest.mark.filterwarnings("ignore:Skipped")
def test_a_portable_index_keeps_damage(tmp_path, monkeypatch):
    folder = write(tmp_path / "shards")
    (folder / "1.tar").write_bytes(b"")
    (folder / "2.tar").write_bytes((folder / "2.tar").read_bytes()[:1000])
    assert main(["index", str(folder), "--portable"]) == 1
    monkeypatch.setenv("URINGPIPE_CACHE", str(tmp_path / "another cache"))
    pipe = up.TarPipe(folder, LABEL, index=folder / "uringpipe.index", shuffle="global")
    with pytest.raises(up.CorruptRecordError, match="truncated"):
        list(pipe)
    assert sorted(labels(pipe.replace(on_error="skip"))) == ALL[:41] + ALL[44:]


def test_a_stored_index_and_state_still_open(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "tests/samples/tar-1", tmp_path / "copy")
    monkeypatch.delattr(Scanner, "scan")
    pipe = up.TarPipe(folder, LABEL, shuffle=True)
    saved = json.loads((folder / "state.json").read_text())
    pipe.load_state_dict(saved["state"])
    assert labels(iter(pipe)) == saved["rest"]


def test_a_state_is_refused_for_a_shard_that_differs_only_after_its_pax_header(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        with tarfile.open(tmp_path / folder / "0.tar", "w") as shard:
            member = tarfile.TarInfo("0.txt")
            member.size = 1
            member.mtime = 0.5
            shard.addfile(member, io.BytesIO(folder.encode()))
    with pytest.raises(ValueError, match="other files"):
        up.TarPipe(tmp_path / "b").load_state_dict(up.TarPipe(tmp_path / "a").state_dict())
