import gzip
import random
import struct
import zlib

import oracle
import pytest
from data_sets import flip, until_error, write

import uringpipe as up

RNG = random.Random(0)
PAYLOADS = [RNG.randbytes(RNG.randrange(40)) * RNG.randrange(200) for _ in range(300)]
DATA = oracle.frames(PAYLOADS)

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")


def members(data, size, compress=gzip.compress):
    return b"".join(compress(data[at : at + size]) for at in range(0, len(data), size))


def every_header_field(data):
    head = b"\x1f\x8b\x08\x1e" + bytes(6) + b"\x03\0abc" + b"name\0" + b"comment\0"
    return head + struct.pack("<H", zlib.crc32(head) & 0xFFFF) + gzip.compress(data)[10:]


ENCODINGS = {
    "gzip": gzip.compress(DATA),
    "stored": gzip.compress(DATA, 0),
    "zlib": zlib.compress(DATA),
    "members": members(DATA, 7001) + gzip.compress(b""),
    "zlib members": members(DATA, 7001, zlib.compress),
    "padded": gzip.compress(DATA) + bytes(600),
    "header fields": members(DATA, 100_000, every_header_field),
}


@pytest.mark.parametrize("chunk_bytes", [16, 1 << 20])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_told_by_content(tmp_path, backend, inflate, engine_config, encoding, chunk_bytes):
    (tmp_path / "a.tfrecord").write_bytes(ENCODINGS[encoding])
    engine_config["chunk_bytes"] = chunk_bytes
    pipe = up.RecordPipe(tmp_path)
    assert list(pipe) == PAYLOADS and len(pipe) == len(PAYLOADS)


@pytest.mark.parametrize(
    "options", [{}, {"threads": 1, "queue_depth": 1}, {"threads": 8, "channel_bytes": 1}]
)
def test_mixed_files_keep_their_order(tmp_path, backend, options):
    contents = [
        ENCODINGS["gzip"],
        DATA,
        b"",
        ENCODINGS["zlib"],
        gzip.compress(b""),
        DATA,
        ENCODINGS["members"],
    ]
    for number, data in enumerate(contents):
        (tmp_path / f"{number}.gz").write_bytes(data)
    assert list(up.RecordPipe(tmp_path, **options)) == PAYLOADS * 5
    shuffled = up.RecordPipe(tmp_path, shuffle=True, shuffle_bytes=500_000)
    assert list(shuffled.replace(**options)) == list(shuffled) != PAYLOADS * 5


@pytest.mark.parametrize("size", [35_615, 559_903, 376, 40_056])
def test_plain_lengths_that_look_compressed(tmp_path, size):
    path = write(tmp_path / "a", [bytes(size), b"next"])
    assert list(up.RecordPipe(path)) == [bytes(size), b"next"]
    flip(path, 9)
    assert list(up.RecordPipe(path, on_error="skip")) == [b"next"]


def test_a_named_compression(tmp_path):
    (tmp_path / "a").write_bytes(ENCODINGS["gzip"])
    assert list(up.RecordPipe(tmp_path, compression="GZip")) == PAYLOADS
    for compression, cause in ((None, "gzip-compressed"), ("zlib", "no valid zlib header")):
        with pytest.raises(up.CorruptRecordError, match=cause):
            list(up.RecordPipe(tmp_path, compression=compression))
    with pytest.raises(ValueError, match="global"):
        next(iter(up.RecordPipe(tmp_path, shuffle="global")))


@pytest.mark.parametrize(("compress", "trailer"), [(gzip.compress, 8), (zlib.compress, 4)])
def test_a_cut_at_any_byte(tmp_path, inflate, compress, trailer):
    payloads = [b"one", b"two" * 9, b"three"]
    data, after = compress(oracle.frames(payloads)), write(tmp_path / "after", [b"after"])
    for size in range(1, len(data)):
        path = tmp_path / str(size)
        path.write_bytes(data[:size])
        read, error = until_error(up.RecordPipe(path))
        assert read == payloads[: len(read)] and isinstance(error, up.CorruptRecordError)
        assert size < 2 or "truncated" in str(error)
        assert ("trailer" in str(error)) == (size >= len(data) - trailer)
        pipe = up.RecordPipe([path, after], on_error="skip")
        assert list(pipe) == [*read, b"after"] and pipe.stats().skipped == 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (ENCODINGS["gzip"][:-1] + b"?", "checksum"),
        (ENCODINGS["zlib"][:-1] + b"?", "checksum"),
        (ENCODINGS["gzip"] + b"garbage", "other bytes"),
        (ENCODINGS["gzip"] + ENCODINGS["gzip"][:10] + b"\xff" * 30, "corrupt"),
    ],
    ids=["gzip", "zlib", "trailing", "block"],
)
def test_faults_after_the_last_record(tmp_path, inflate, data, cause):
    (tmp_path / "a").write_bytes(data)
    read, error = until_error(up.RecordPipe(tmp_path))
    assert read == PAYLOADS and cause in str(error)
    with pytest.raises(up.CorruptRecordError, match=cause):
        list(up.RecordPipe(tmp_path, shuffle=True))


def test_the_records_before_bad_data_never_depend_on_buffers(tmp_path, inflate, engine_config):
    for good_bytes in range(255_000, 300_000, 9000):
        packer = zlib.compressobj(wbits=31)
        broken = (
            packer.compress(DATA[250_000:good_bytes])
            + packer.flush(zlib.Z_SYNC_FLUSH)
            + b"\xff" * 30
        )
        (tmp_path / "a").write_bytes(gzip.compress(DATA[:250_000]) + broken)
        for engine_config["chunk_bytes"] in (1000, 1 << 20):
            read, error = until_error(up.RecordPipe(tmp_path))
            assert (
                len(oracle.frames(read))
                <= good_bytes
                < len(oracle.frames(PAYLOADS[: len(read) + 1]))
            )
            assert "corrupt" in str(error)
