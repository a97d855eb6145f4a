"""Order, framing, back ends and bounds."""

import errno
import os
import pickle
import random

import oracle
import pytest
import torch
from data_sets import ID, ids, numbered, script, until_error, wait_until, write
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import uringpipe as up


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("mixed"), random.Random(0)
    sizes = [0, 1, 11, 12, 100, 255, 256, 4079, 4080, 4081, 30_000]
    files = [[rng.randbytes(rng.choice(sizes)) for _ in range(n)] for n in (40, 0, 1, 25, 0)]
    files[2].append(rng.randbytes(1_200_000))
    for number, payloads in enumerate(files):
        write(folder / f"{number}.tfrecord", payloads)
    return folder, [payload for payloads in files for payload in payloads]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"queue_depth": 1, "threads": 1},
        {"queue_depth": 256, "threads": 16},
        {"channel_bytes": 1},
        {"channel_bytes": 100_000, "queue_depth": 3, "direct": True},
        {"direct": True, "check_integrity": False},
    ],
    ids=str,
)
def test_output_never_depends_on_tuning(mixed, backend, options):
    folder, payloads = mixed
    assert list(up.RecordPipe(folder, **options)) == payloads
    pipe = up.RecordPipe(folder, batch_size=7, **options)
    assert [batch.tolist() for batch in pipe] == [
        payloads[i : i + 7] for i in range(0, len(payloads), 7)
    ]
    stats = pipe.stats()
    assert (stats.backend, stats.records, stats.skipped) == (backend, len(payloads), 0)
    assert stats.bytes_read == sum(path.stat().st_size for path in folder.iterdir())
    assert 1 <= stats.max_reads_in_flight <= pipe.options.queue_depth
    for shuffle in (True, "global"):
        shuffled = {"shuffle": shuffle, "shuffle_bytes": 200_000}
        assert list(up.RecordPipe(folder, **shuffled, **options)) == list(
            up.RecordPipe(folder, **shuffled)
        )


def test_each_crc(mixed, crc32c, tmp_path):
    assert list(up.RecordPipe(mixed[0])) == mixed[1]
    payloads = [random.Random(size).randbytes(size) for size in range(600)]
    with up.RecordWriter(tmp_path / "a") as writer:
        for payload in payloads:
            writer.write(payload)
    assert (tmp_path / "a").read_bytes() == oracle.frames(payloads)


@pytest.mark.parametrize("chunk_bytes", [16, 17, 31, 100])
def test_tiny_buffers(tmp_path, backend, engine_config, chunk_bytes):
    payloads = [bytes([size]) * size for size in range(120)]
    engine_config["chunk_bytes"] = chunk_bytes
    pipe = up.RecordPipe(write(tmp_path / "a", payloads))
    assert list(pipe) == payloads
    assert len(pipe) == len(payloads)


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("result", [1, 1000, 4096, -errno.EINTR, -errno.EAGAIN])
def test_short_and_interrupted_reads_are_resubmitted(mixed, backend, engine_config, result, direct):
    engine_config.update(inject_every=2, inject_result=result)
    assert list(up.RecordPipe(mixed[0], channel_bytes=1 << 20, direct=direct)) == mixed[1]


def test_direct_falls_back_when_a_read_is_refused(tmp_path, backend, engine_config):
    engine_config.update(inject_every=2, inject_result=-errno.EINVAL)
    files = [write(tmp_path / name, [b"x"]) for name in "abc"]
    assert list(up.RecordPipe(files, direct=True, index=False, queue_depth=1)) == [b"x"] * 3


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(("result", "kind"), [(-errno.EIO, OSError), (0, up.CorruptRecordError)])
def test_a_failed_read_is_never_skipped(mixed, backend, engine_config, on_error, result, kind):
    engine_config.update(inject_every=9, inject_result=result)
    read, error = until_error(
        up.RecordPipe(mixed[0], on_error=on_error, channel_bytes=1, queue_depth=1)
    )
    assert isinstance(error, kind) and "0.tfrecord" in str(error)
    assert read and read == mixed[1][: len(read)]


def test_reads_overlap_within_and_across_files(tmp_path, backend):
    one, many = (
        numbered(tmp_path / "one", [50], padding=40_000),
        numbered(tmp_path / "many", [1] * 40),
    )
    for folder in (one, many):
        pipe = up.RecordPipe(folder, queue_depth=8, channel_bytes=1 << 20, direct=True)
        assert list(pipe) and 1 < pipe.stats().max_reads_in_flight <= 8


def test_offsets_past_4_gib(tmp_path, backend):
    path, hole = tmp_path / "sparse", 2**32 + 5
    with open(path, "wb") as file:
        file.write(oracle.header(hole))
        file.seek(hole + 4, os.SEEK_CUR)
        file.write(oracle.frames([b"far", b"away"]))
    assert list(up.RecordPipe(path, rank=2, world_size=3)) == [b"away"]
    with open(path, "r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"?")
    with pytest.raises(up.CorruptRecordError, match=f"offset {hole + 16 + 19}"):
        list(up.RecordPipe(path, rank=2, world_size=3))


@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_a_stalled_consumer_holds_back_the_reader(tmp_path, backend, kind):
    folder = numbered(tmp_path, [500] * 4, kind, padding=20_000)
    pipe = up.RecordPipe(folder, batch_size=8, channel_bytes=4 << 20)
    iterator = iter(pipe)
    next(iterator)
    assert wait_until(lambda: pipe.stats().producer_wait_s > 0.2)
    assert 1 << 20 < pipe.stats().max_channel_bytes <= 4.5 * 2**20
    assert sum(map(len, iterator)) == 1992
    assert pipe.stats().max_channel_bytes <= 4.5 * 2**20


def test_reading_goes_on_while_the_consumer_holds_the_gil(tmp_path, backend):
    code = """
        import ctypes, sys, uringpipe as up
        pipe = up.ExamplePipe(sys.argv[1], batch_size=10)
        iterator = iter(pipe)
        next(iterator)
        ctypes.PyDLL(None).sleep(1)
        print(pipe.stats().bytes_read)
    """
    folder = numbered(tmp_path, [600], padding=100_000)
    assert int(script(code, folder).stdout) == (folder / "part-00000").stat().st_size


def test_batches_are_the_users(tmp_path, backend):
    payloads = [bytes([i]) * 50_000 for i in range(200)]
    with up.RecordWriter(tmp_path / "a") as writer:
        for payload in payloads:
            writer.write({"raw": payload})
    features = {
        "raw": up.RawFeature((50_000,), torch.uint8),
        "bytes": up.FixedLenFeature((), bytes, key="raw"),
    }
    pipe = up.ExamplePipe(tmp_path, features, batch_size=4, channel_bytes=1 << 20)
    kept = [(batch["raw"][1:], batch["bytes"].view(0)) for batch in pipe]
    for batch in pipe:
        batch["raw"].zero_()
    del pipe, batch
    for first, (rest, view) in zip(range(0, 200, 4), kept, strict=True):
        assert view == payloads[first] and rest.numpy().tobytes() == b"".join(
            payloads[first + 1 : first + 4]
        )


def test_keeping_small_columns_lets_the_rest_go(tmp_path):
    code = """
        import os, sys, torch, uringpipe as up
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
        features = {
            "id": up.FixedLenFeature((), torch.int64),
            "name": up.FixedLenFeature((), bytes),
            "data": up.RawFeature((100_000,), torch.uint8),
        }
        pipe = up.ExamplePipe([sys.argv[1]] * 50, features, batch_size=16, channel_bytes=8 << 20)
        before = resident()
        kept = [(batch["id"], batch["name"]) for batch in pipe]
        print(resident() - before)
    """
    with up.RecordWriter(tmp_path / "a") as writer:
        for id in range(100):
            writer.write({"id": id, "name": "x", "data": bytes(100_000)})
    assert int(script(code, tmp_path / "a").stdout) < 80 << 20


def test_bytes_column(tmp_path):
    payloads = [b"a\0\0", b"", bytes(200_000), b"z"]
    pipe = up.RecordPipe(write(tmp_path / "a", payloads), batch_size=4)
    for (column,) in (
        pipe,
        DataLoader(pipe, batch_size=None),
        DataLoader(pipe, batch_size=None, num_workers=1),
    ):
        assert isinstance(column, up.BytesColumn)
        assert (
            list(column)
            == column.tolist()
            == pickle.loads(pickle.dumps(column)).tolist()
            == payloads
        )
        assert (len(column), column[-1], column[1:].tolist()) == (4, b"z", payloads[1:])
        assert isinstance(column.view(0), memoryview) and column.view(0) == b"a\0\0"
        with pytest.raises(IndexError):
            column[4]


def test_functional_forms(tmp_path):
    paths = IterableWrapper(sorted(numbered(tmp_path, [3, 2]).iterdir()))
    assert ids(paths.read_examples(ID, batch_size=2)) == [0, 1, 2, 3, 4]
    assert [oracle.parse(payload)["id"] for payload in paths.read_records()] == [
        [i] for i in range(5)
    ]


REFUSE_RING = """
    import ctypes, struct, sys, warnings, uringpipe as up
    # As Docker's default profile does: EPERM for io_uring_setup, which is 425 on every machine.
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 425), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(38, word(1), word(0), word(0), word(0)) == 0
    assert prctl(22, word(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
    warnings.simplefilter("always")
    for _ in range(2):
        pipe = up.RecordPipe(sys.argv[1])
        print(list(pipe), pipe.stats().backend)
    list(pipe.replace(backend="io_uring"))
"""


def test_a_refused_ring_falls_back_once_or_is_an_error(tmp_path):
    done = script(
        REFUSE_RING, write(tmp_path / "a", [b"x"]), check=False, env={"URINGPIPE_BACKEND": ""}
    )
    assert done.stdout == "[b'x'] pread\n" * 2
    assert done.stderr.count("RuntimeWarning: io_uring is unavailable") == 1
    assert "UringpipeError: io_uring is unavailable" in done.stderr
