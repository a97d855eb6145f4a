"""Faults are loud and exact, and skipping costs no more than it must."""

import gzip
import io
import os
import random
import tarfile
import warnings
import zipfile
import zlib

import oracle
import pytest
from data_sets import ID, batches, flip, numbered, script, until_error, write
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import uringpipe as up

PAYLOADS = [b"first", b"", b"third record", b"last"]
STARTS = [len(oracle.frames(PAYLOADS[:i])) for i in range(5)]

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")


def record_at(offset):
    return max(i for i, start in enumerate(STARTS) if start <= offset)


def test_a_cut_at_any_byte(tmp_path, backend):
    for size in sorted(set(range(STARTS[-1])) - set(STARTS)):
        path = write(tmp_path / f"{size}", PAYLOADS, lambda data, size=size: data[:size])
        record, read_error = record_at(size), until_error(up.RecordPipe(path))
        part = size - STARTS[record]
        cause = (
            "header" if part < 12 else "payload of" if part < 12 + len(PAYLOADS[record]) else "CRC"
        )
        assert read_error[0] == PAYLOADS[:record]
        assert isinstance(read_error[1], up.CorruptRecordError)
        for text in (str(path), f"offset {STARTS[record]}:", "truncated", cause):
            assert text in str(read_error[1])
        assert list(up.RecordPipe(path, on_error="skip")) == PAYLOADS[:record]


def test_any_flipped_bit_costs_one_record(tmp_path, backend):
    path = write(tmp_path / "a", PAYLOADS)
    for offset in range(STARTS[-1]):
        for bit in range(8):
            flip(path, offset, bit)
            record = record_at(offset)
            read, error = until_error(up.RecordPipe(path))
            assert read == PAYLOADS[:record] and f"offset {STARTS[record]}:" in str(error)
            assert ("length" if offset < STARTS[record] + 12 else "payload") in str(error)
            pipe = up.RecordPipe(path, on_error="skip", index=False)
            assert list(pipe) == PAYLOADS[:record] + PAYLOADS[record + 1 :]
            assert pipe.stats().skipped == 1
            flip(path, offset, bit)


def test_check_integrity_covers_the_payload_only(tmp_path):
    path = write(tmp_path / "a", [b"a", b"b"])
    flip(path, 12, 1)
    assert list(up.RecordPipe(path, check_integrity=False)) == [b"c", b"b"]
    flip(path, 17)
    with pytest.raises(up.CorruptRecordError):
        list(up.RecordPipe(path, check_integrity=False))


def test_frames_nested_in_a_damaged_record_stay_there(tmp_path):
    for offset in (0, 9, 13 + 17):
        path = write(tmp_path / f"{offset}", [oracle.frames([b"x", b"y"]), b"z"])
        flip(path, offset)
        assert list(up.RecordPipe(path, on_error="skip")) == [b"z"]


def test_skipping_finds_records_after_a_cut_in_the_middle(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(oracle.frames([b"a", bytes(60)])[:40] + oracle.frames([b"b"] * 9))
    assert list(up.RecordPipe(path, on_error="skip")) == [b"a"] + [b"b"] * 9


def test_skipping_stays_linear_among_false_headers(tmp_path):
    # Checking each of these frames in full would pass over two terabytes.
    path = tmp_path / "a"
    path.write_bytes(
        oracle.header(4_000_001) * 900_000 + bytes(4_000_100) + oracle.frames([b"end"])
    )
    assert list(up.RecordPipe(path, on_error="skip")) == [b"end"]


def test_whole_batches_come_first_and_the_error_stays(tmp_path, backend):
    path = numbered(tmp_path, [10]) / "part-00000"
    flip(path, -1)
    for options in ({}, {"drop_last": True}, {"drop_last": True, "shuffle": "global", "seed": 1}):
        iterator = iter(up.ExamplePipe(path, ID, batch_size=4, **options))
        read, error = until_error(iterator)
        assert isinstance(error, up.CorruptRecordError)
        assert "shuffle" in options or batches(read) == [[0, 1, 2, 3], [4, 5, 6, 7]]
        with pytest.raises(up.CorruptRecordError):
            next(iterator)
    with pytest.raises(up.CorruptRecordError, match="part-00000: record 9"):
        list(DataLoader(up.ExamplePipe(path, ID), num_workers=2))


def test_a_skipped_record_shortens_its_batch(tmp_path):
    payloads = [
        oracle.example({"id": [i]} if i not in (1, 2, 3) else {"id": [b"x"]}) for i in range(8)
    ]
    pipe = up.ExamplePipe(write(tmp_path / "a", payloads), ID, batch_size=2, on_error="skip")
    with pytest.warns(UserWarning, match="Skipped .*record [123] at byte offset") as caught:
        assert batches(pipe) == [[0], [4, 5], [6, 7]]
    assert len(caught) == pipe.stats().skipped == 3
    with pytest.raises(up.ParseError, match="empty"):
        list(pipe.replace(rank=0, world_size=2))


def is_swallowed(data, frame):
    """Whether a cut made an earlier frame's length lead past this one, to a header or the end."""
    at = data.index(frame)
    ends = (
        start + size + 16
        for start in range(at)
        if data.startswith(
            oracle.header(size := int.from_bytes(data[start : start + 8], "little")), start
        )
    )
    return any(
        end > at and (end == len(data) or data.startswith(oracle.header(data[end]), end))
        for end in ends
        if end <= len(data)
    )


@settings(max_examples=80)
@given(st.randoms(use_true_random=False), st.booleans())
def test_damage_reads_alike_by_index_and_in_order(tmp_path_factory, rng, compressed):
    payloads = [bytes([i]) * rng.randrange(1, 40) for i in range(20)]
    data = bytearray(oracle.frames(payloads))
    for _ in range(rng.randrange(1, 4)):
        at = rng.randrange(len(data))
        data[at : at + rng.randrange(30)] = rng.randbytes(rng.randrange(30))
    path = tmp_path_factory.mktemp("damaged") / "a"
    path.write_bytes(gzip.compress(data) if compressed else data)
    pipe = up.RecordPipe(path, on_error="skip")
    in_order = list(pipe.replace(index=False))
    frames = {payload: oracle.frames([payload]) for payload in payloads}
    assert in_order == [
        p for p in payloads if frames[p] in data and not is_swallowed(data, frames[p])
    ]
    ranks = [list(pipe.replace(rank=rank, world_size=3)) for rank in range(3)]
    assert [payload for rank in ranks for payload in rank] == in_order
    assert sorted(pipe.replace(shuffle=True)) == sorted(in_order)


def test_a_run_that_failed_resumes_exactly_with_skip(tmp_path):
    path = numbered(tmp_path, [300]) / "part-00000"
    flip(path, len(oracle.frames(list(up.RecordPipe(path))[:150])) + 2)
    pipe = up.ExamplePipe(path, ID, batch_size=4, shuffle=True, shuffle_bytes=8000)
    expected = batches(pipe.replace(on_error="skip"))
    read, error = until_error(pipe)
    resumed = pipe.replace(on_error="skip")
    resumed.load_state_dict(pipe.state_dict())
    assert error and batches(read) + batches(resumed) == expected


def archive(kind):
    data = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(data, "w") as file:
            file.writestr("a", "b")
    else:
        with tarfile.open(fileobj=data, mode="w") as file:
            file.addfile(tarfile.TarInfo("a"))
    return data.getvalue()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
        (b"PAR1" + bytes(40), "Parquet"),
        (archive("zip"), "zip archive"),
        (archive("tar"), "tar archive"),
        (gzip.compress(archive("tar")), "tar archive"),
        (b"\x28\xb5\x2f\xfd" + bytes(40), "zstd"),
        (b"\xff\xd8\xff\xe0" + bytes(40), "JPEG image"),
        (b"\x89PNG\r\n\x1a\n" + bytes(40), "PNG image"),
        ("label,café\n1,2\n".encode() * 99, "text file"),
        (b"x^2 + y^2 = z^2, and more text\n", "text file"),
        (b"hi\n", "text file"),
        (random.Random(0).randbytes(999), "not a TFRecord"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_kinds_of_file_are_named(tmp_path, data, cause):
    (tmp_path / "a\x1b[2J").write_bytes(data)
    for shuffle in (False, True):
        with pytest.raises(up.CorruptRecordError, match=cause) as caught:
            list(up.RecordPipe(tmp_path, shuffle=shuffle))
        assert "a\\x1b[2J" in str(caught.value)


def test_max_record_bytes(tmp_path):
    for encode in (bytes, zlib.compress):
        pipe = up.RecordPipe(
            write(tmp_path / "a", [bytes(9), bytes(10), b"x"], encode), max_record_bytes=9
        )
        read, error = until_error(pipe)
        assert read == [bytes(9)] and "max_record_bytes=9" in str(error)
        assert list(pipe.replace(on_error="skip")) == [bytes(9), b"x"]


def test_lying_lengths_and_bombs_are_refused_under_a_memory_cap(tmp_path):
    zeros = gzip.compress(bytes(1 << 26))
    (tmp_path / "a").write_bytes(oracle.header(2**31 - 1) + b"short")
    (tmp_path / "b").write_bytes(oracle.header(2**64 - 1))
    (tmp_path / "c").write_bytes(gzip.compress(oracle.header(2**31 - 1) + b"short"))
    (tmp_path / "d").write_bytes(gzip.compress(oracle.header(2**34)) + zeros * 256)
    (tmp_path / "e").write_bytes(zeros * 256)
    code = """
        import os, resource, sys, uringpipe as up
        data = int(open("/proc/self/statm").read().split()[5]) * os.sysconf("SC_PAGESIZE")
        resource.setrlimit(resource.RLIMIT_DATA, (data + (400 << 20),) * 2)
        for path in sys.argv[1:]:
            try:
                next(iter(up.RecordPipe(path, threads=2)))
            except up.CorruptRecordError as error:
                print(error)
    """
    lines = script(code, *sorted(tmp_path.iterdir())).stdout.splitlines()
    causes = ["truncated", "max_record_bytes", "truncated", "max_record_bytes", "length"]
    assert [cause in line for cause, line in zip(causes, lines, strict=True)] == [True] * 5


@pytest.mark.parametrize("change", ["truncate", "replace"])
def test_a_file_that_changes_in_mid_pass(tmp_path, backend, change):
    folder = numbered(tmp_path, [100, 100], padding=10_000)
    iterator = iter(up.RecordPipe(folder, channel_bytes=1 << 16, on_error="skip"))
    next(iterator)
    if change == "truncate":
        os.truncate(folder / "part-00000", 500_000)
    else:
        numbered(tmp_path / "new", [100], padding=9).joinpath("part-00000").replace(
            folder / "part-00001"
        )
    with (
        warnings.catch_warnings(),
        pytest.raises(up.CorruptRecordError, match="while it was being read"),
    ):
        warnings.simplefilter("error")
        list(iterator)
