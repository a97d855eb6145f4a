"""Damaged shards are loud, and under "skip" never give part of a sample."""

import gzip
import io
import os
import random
import subprocess
import tarfile

import pytest
from pictures import encode, picture
from tars import archive, members_of, numbered, write_shard

import uringpipe as up

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")

SAMPLES = numbered(120, 126)
FORMATS = {
    "ustar": {"format": tarfile.USTAR_FORMAT},
    "pax": {"format": tarfile.PAX_FORMAT, "mtime": 0.5},
}


def places(data):
    """For each member: its sample, where its headers start, and where its data does."""
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return [(n // 3, member.offset, member.offset_data) for n, member in enumerate(tar)]


@pytest.fixture
def lost(tmp_path):
    """Which samples these bytes have lost, once every way of reading them agrees."""
    paths = (tmp_path / f"{n}.tar" for n in range(10**6))

    def read(data, samples=SAMPLES, match="record"):
        (path := next(paths)).write_bytes(data)
        with pytest.raises(up.CorruptRecordError, match=match):
            list(iter(up.TarPipe(path, threads=1)))
        pipe = up.TarPipe(path, on_error="skip", threads=1)
        kept = list(iter(pipe))
        assert kept == [sample for sample in samples if sample in kept]
        assert len(pipe) == len(kept) + pipe.stats().skipped
        assert sorted(pipe.replace(shuffle="global"), key=kept.index) == kept
        return [n for n, sample in enumerate(samples) if sample not in kept]

    return read


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("member", [0, 6, 7, 8, 17])
def test_a_flipped_bit_in_a_header_costs_its_sample(format, member, lost):
    data = archive(members_of(SAMPLES), **FORMATS[format])
    sample, start, end = places(data)[member]
    # The key, where one bit makes it a neighbour's; the name's padding; the size; the time; the
    # checksum; the magic; the prefix.
    bits = {5: 1, 0: 128, 50: 4, 124: 64, 130: 1, 140: 1, 150: 2, 257: 1, 345: 64}
    for header in {start, end - 512}:
        for at, bit in bits.items():
            damaged = bytearray(data)
            damaged[header + at] ^= bit
            joins_next = (member, header, at) == (8, end - 512, 5)  # 000122.txt is now 000123.txt
            gone = lost(damaged, match=f"member at byte offset {start} is damaged")
            assert gone == ([sample, sample + 1] if joins_next else [sample])


@pytest.mark.parametrize("format", FORMATS)
def test_any_damage_to_a_header_costs_at_most_its_neighbours(format, lost):
    samples = [sample | {"__key__": "é" * 60 + "/" + sample["__key__"]} for sample in SAMPLES]
    data, rng = archive(members_of(samples), **FORMATS[format]), random.Random(0)
    for _ in range(60):
        sample, start, end = rng.choice(places(data)[:-1])
        at = rng.choice([start, end - 512]) + rng.choice([0, 0, 3, 6, 124, 131, 156])
        size = min(rng.choice([1, 4, 100, 512]), -at % 512 or 512)
        damaged = data[:at] + rng.choice([rng.randbytes(size), bytes(size)]) + data[at + size :]
        if damaged != data and damaged[at + size - 512 :][:512] != data[at + size - 512 :][:512]:
            gone = lost(damaged, samples)
            assert sample in gone and set(gone) <= {sample - 1, sample, sample + 1}


def test_a_destroyed_header_inside_a_sample_costs_only_that(lost):
    data = bytearray(archive(members_of(SAMPLES)))
    _, start, _ = places(data)[7]
    for filling in (b"\xee", b"\0"):
        data[start : start + 512] = filling * 512
        assert lost(data) == [2]


def test_bytes_that_were_cut_out_of_a_member(lost):
    data = archive(members_of(SAMPLES))
    _, _, at = places(data)[6]
    assert lost(data[:at] + data[at + 7 :]) == [2]


def test_an_archive_inside_a_damaged_member_gives_no_samples(lost):
    inner = archive(members_of(numbered(0, 4)))
    samples = [{"__key__": key, "tar": inner} for key in "abc"]
    data = bytearray(archive(members_of(samples)))
    data[places(data)[1][1] + 140] ^= 1
    assert lost(data, samples) == [1]


@pytest.mark.parametrize(
    ("member", "beyond", "first_lost", "cause"),
    [
        (9, 0, 2, "without the zero blocks"),
        (10, 0, 3, "without the zero blocks"),
        (9, 3, 2, "inside a member's header"),
        (9, 200, 3, "inside a member's header"),
        (9, 513, 3, "inside a member's data"),
        (17, 1024, 5, "without the zero blocks"),
    ],
)
def test_a_shard_that_ends_early(member, beyond, first_lost, cause, lost, tmp_path):
    data = archive(members_of(SAMPLES))
    cut = data[: places(data)[member][1] + beyond]
    assert lost(cut, match=f"truncated: it ends {cause}") == list(range(first_lost, 6))
    (tmp_path / "a.tgz").write_bytes(gzip.compress(cut))
    with pytest.raises(up.CorruptRecordError, match=cause):
        list(up.TarPipe(tmp_path / "a.tgz", shuffle=True))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_file_of_no_bytes_is_no_empty_shard(shuffle, tmp_path):
    write_shard(tmp_path / "a.tar", SAMPLES)
    (tmp_path / "b.tar").touch()
    with pytest.raises(up.CorruptRecordError, match=r"b\.tar.*truncated"):
        list(up.TarPipe(tmp_path, shuffle=shuffle))


def test_zeros_do_not_look_like_the_end(lost):
    first, second = (archive(members_of(part)) for part in (SAMPLES[:3], SAMPLES[3:]))
    assert lost(first + second, match="joined with cat") == [2, 3]
    assert lost(first + bytes(5 << 20), SAMPLES[:3], match="never written") == [2]


def test_damage_to_a_gzip_stream(tmp_path):
    samples = [sample | {"bin": os.urandom(2000)} for sample in SAMPLES]
    data = gzip.compress(archive(members_of(samples)))
    for damaged, cause, kept in (
        (data[:-8] + bytes(8), "checksum in the gzip trailer", 6),
        (data[: len(data) * 7 // 12], "ends inside the gzip stream", 3),
    ):
        (path := tmp_path / f"{kept}.tgz").write_bytes(damaged)
        with pytest.raises(up.CorruptRecordError, match=cause):
            list(up.TarPipe(path))
        assert list(up.TarPipe(path, on_error="skip")) == samples[:kept]


@pytest.mark.parametrize("suffix", ["TXT", "__key__"])
def test_a_repeated_member(suffix, lost):
    members = members_of(SAMPLES)
    members.insert(9, (f"000122.{suffix}", b"again"))
    assert lost(archive(members), match=f"record 2 .*'000122.{suffix}'") == [2]


def test_names_and_pax_headers_are_bounded(lost):
    def between(name, pax_headers):
        info = tarfile.TarInfo(name)
        info.pax_headers = pax_headers
        members = members_of(SAMPLES)
        return archive([*members[:7], info, *members[7:]])

    assert lost(between("n" * 5000 + ".jpg", {}), match="more than 4,096 bytes") == [2]
    assert lost(between("000122.a", {"comment": "c" * (2 << 20)}), match="1,048,576") == [2]


def test_a_sample_that_is_too_long(tmp_path):
    samples = [*SAMPLES[:2], {"__key__": "big", "bin": bytes(20_000)}, *SAMPLES[2:]]
    pipe = up.TarPipe(write_shard(tmp_path / "a.tar", samples), max_record_bytes=5000)
    with pytest.raises(up.CorruptRecordError, match=r"record 2 .*max_record_bytes=5000"):
        list(pipe)
    assert list(pipe.replace(on_error="skip")) == SAMPLES


@pytest.mark.parametrize("format", ["gnu", "posix"])
def test_a_sparse_member_is_refused(format, tmp_path):
    with open(tmp_path / "a.bin", "wb") as file:
        file.seek(1 << 20)
        file.write(b"end")
    (tmp_path / "b.bin").write_bytes(b"b")
    command = ["tar", "--sparse", "--hole-detection=raw", f"--format={format}", "-cf", "a.tar"]
    subprocess.run([*command, "a.bin", "b.bin"], cwd=tmp_path, check=True)
    if (tmp_path / "a.tar").stat().st_size > 1 << 20:
        pytest.skip("this file system has no holes")
    with pytest.raises(up.CorruptRecordError, match="sparse member"):
        list(up.TarPipe(tmp_path / "a.tar"))
    assert list(up.TarPipe(tmp_path / "a.tar", on_error="skip")) == [{"__key__": "b", "bin": b"b"}]


def test_a_bad_image_costs_one_sample(tmp_path):
    samples = [
        {"__key__": str(n), "jpg": b"junk" if n == 2 else encode(picture())} for n in range(5)
    ]
    features = {"jpg": up.ImageFeature((8, 8)), "__key__": up.FixedLenFeature((), str)}
    pipe = up.TarPipe(write_shard(tmp_path / "a.tar", samples), features, batch_size=5)
    with pytest.raises(up.ParseError, match=r"a\.tar: record 2"):
        list(pipe)
    assert next(iter(pipe.replace(on_error="skip")))["__key__"] == ["0", "1", "3", "4"]


def test_samples_keep_their_numbers_after_damage_that_came_later(tmp_path):
    samples = numbered(0, 12)
    path = write_shard(tmp_path / "a.tar", samples)
    features = {"n": up.OriginFeature(), "key": up.FixedLenFeature((), str, key="__key__")}
    pipe = up.TarPipe(path, features, on_error="skip")
    assert len(pipe) == 12
    data, status = bytearray(path.read_bytes()), path.stat()
    start, stop = places(data)[10][1], places(data)[19][1]
    data[start:stop] = b"\xee" * (stop - start)
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    kept = [(int(record["n"]), int(record["key"])) for record in pipe]
    assert kept == [(n, n) for n in (0, 1, 2, 7, 8, 9, 10, 11)] and pipe.stats().skipped == 4


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_a_member_that_was_zeroed_later_does_not_end_its_sample(shuffle, tmp_path):
    path = write_shard(tmp_path / "a.tar", SAMPLES)
    pipe = up.TarPipe(path, on_error="skip", shuffle=shuffle)
    assert len(pipe) == 6
    data, status = bytearray(path.read_bytes()), path.stat()
    start, stop = places(data)[8][1], places(data)[9][1]
    data[start:stop] = bytes(stop - start)
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    kept = [SAMPLES.index(sample) for sample in pipe]
    assert set(kept) - {3} == {0, 1, 4, 5}
