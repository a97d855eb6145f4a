"""Entry points into compressed files change how much is inflated, and nothing else."""

import gzip
import os
import random
import shutil
import warnings
import zlib
from itertools import islice
from pathlib import Path

import oracle
import pytest
from data_sets import flat, flip, until_error
from torch.utils.data import DataLoader

import uringpipe as up
from uringpipe.cli import main
from uringpipe.engine.library import ffi, lib
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.sources.tfrecord.index import inflate_cache
from uringpipe.sources.tfrecord.index.declared import Declared
from uringpipe.sources.tfrecord.index.scan import Scanner
from uringpipe.sources.tfrecord.source import Parsing, TFRecordSource

INTERVAL, REAL_INTERVAL = 100_000, inflate_cache.INTERVAL_BYTES
SAMPLES = Path(__file__).parent.parent / "samples"
RNG = random.Random(0)
WORDS = [RNG.randbytes(RNG.randrange(1, 9)) for _ in range(300)]
PAYLOADS = [b"".join(RNG.choices(WORDS, k=RNG.randrange(250))) for _ in range(3000)]
DATA = oracle.frames(PAYLOADS)
# An entry point waits for the end of a deflate block, and then for that of a record.
REACH = INTERVAL + 50_000


def deflated(data, wbits=31, level=6, strategy=0):
    packer = zlib.compressobj(level, wbits=wbits, memLevel=4, strategy=strategy)
    return packer.compress(data) + packer.flush()


def members(size, wbits=31):
    return b"".join(deflated(DATA[at : at + size], wbits) for at in range(0, len(DATA), size))


ENCODINGS = {
    "gzip": deflated(DATA),
    "zlib": deflated(DATA, 15),
    "stored": deflated(DATA, level=0),
    "fixed codes": deflated(DATA, strategy=zlib.Z_FIXED),
    "small members": members(901) + gzip.compress(b"") + bytes(50),
    "large members": members(250_001, 15),
}


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(inflate_cache, "INTERVAL_BYTES", INTERVAL)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a").write_bytes(ENCODINGS["gzip"])
    return tmp_path / "a"


def outcome(pipe):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        items, error = until_error(pipe)
    return items, repr(error), [str(w.message) for w in caught], pipe.stats().bytes_lost


def outcome_from_starts(pipe):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inflate_cache.InflateCache, "load", lambda *_: None)
        return outcome(pipe.replace())


def is_entered(path, **options):
    pipe = up.RecordPipe(path, records=slice(2900, 2910), **options)
    assert list(pipe) == PAYLOADS[2900:2910]
    return pipe.stats().bytes_inflated < 2 * REACH


@pytest.mark.parametrize("scanner", ["zlib", None])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_rank_inflates_its_share(path, inflate, engine_config, encoding, scanner):
    path.write_bytes(ENCODINGS[encoding])
    lib.up_inflate_select(scanner.encode() if scanner else ffi.NULL)
    engine_config["chunk_bytes"] = 5001
    assert len(up.RecordPipe(path)) == len(PAYLOADS)
    lib.up_inflate_select(inflate.encode())
    for rank in range(10):
        pipe = up.RecordPipe(path, rank=rank, world_size=10, check_integrity=bool(rank % 2))
        share = PAYLOADS[300 * rank : 300 * rank + 300]
        assert list(pipe) == share
        assert 0 <= pipe.stats().bytes_inflated - sum(16 + len(p) for p in share) < 2 * REACH


def test_every_way_of_reading_keeps_its_order(tmp_path, backend):
    for name, data in enumerate([ENCODINGS["gzip"], DATA, b"", ENCODINGS["large members"]]):
        (tmp_path / str(name)).write_bytes(data)
    picks = [RNG.randrange(9000) for _ in range(60)]
    shuffled = {"shuffle": True, "shuffle_bytes": 300_000}
    assert len(up.RecordPipe(tmp_path)) == 9000
    assert list(up.RecordPipe(tmp_path)) == PAYLOADS * 3
    for files in (tmp_path, tmp_path / "0"):
        for options in (
            {"threads": 4, "channel_bytes": 1},
            {"direct": True, "rank": 1, "world_size": 3, "batch_size": 7, "collate": list},
            shuffled,
            *({**shuffled, "rank": rank, "world_size": 4} for rank in range(4)),
            {"records": slice(100, None, 7), "check_integrity": False},
            {"records": [p % 3000 for p in picks]},
            {"records": sorted([p % 3000 for p in picks] * 2), **shuffled},
            {"records": picks if files == tmp_path else [2999, 0], **shuffled},
        ):
            pipe = up.RecordPipe(files, **options)
            found = outcome(pipe.replace())
            assert found == outcome_from_starts(pipe) and found[0] and found[1] == "None"


def test_subsets_and_resumed_passes_inflate_little(path):
    sparse = up.RecordPipe(path, records=[5, 1500, 1500, 2999, 700])
    assert list(sparse) == [PAYLOADS[n] for n in (5, 1500, 1500, 2999, 700)]
    assert sparse.stats().bytes_inflated < 4 * REACH
    pipe, resumed = up.RecordPipe(path), up.RecordPipe(path)
    assert list(islice(pipe, 2900)) == PAYLOADS[:2900]
    resumed.load_state_dict(pipe.state_dict())
    assert list(resumed) == PAYLOADS[2900:] and resumed.stats().bytes_inflated < 2 * REACH


@pytest.mark.parametrize("shuffle", [False, True])
def test_one_file_is_read_in_parts_side_by_side(path, engine_config, shuffle):
    engine_config["chunk_bytes"] = 1 << 20  # so that the whole file would be one read
    pipe = up.RecordPipe(path, shuffle=shuffle, threads=4)
    assert len(pipe) == len(PAYLOADS) and sorted(pipe) == sorted(PAYLOADS)
    assert pipe.stats().max_reads_in_flight > 1
    assert len(DATA) < pipe.stats().bytes_inflated < 1.5 * len(DATA)


def test_declared_counts_use_what_the_cache_has(path):
    def told(count, ranges=None):
        declared = Declared((count,), "info.json", ranges)
        return ReadingPipe(lambda options: TFRecordSource(options, Parsing(), declared), path, {})

    for scanned in (False, True):
        assert not scanned or main(["index", str(path)]) == 0
        assert (
            list(pipe := told(3000, ((2000, 2100), (2900, 3000))))
            == PAYLOADS[2000:2100] + PAYLOADS[2900:]
        )
        assert (pipe.stats().bytes_inflated < 4 * REACH) == scanned
    for count in (1000, 3001):
        with pytest.raises(up.CorruptRecordError, match="has 3,000 records"):
            list(told(count))


def test_workers_enter_at_their_own_parts(path):
    pipe = up.RecordPipe(path, shuffle=True, batch_size=100, collate=list)
    assert sorted(flat(DataLoader(pipe, batch_size=None, num_workers=2))) == sorted(PAYLOADS)


def test_records_longer_than_an_interval(path, inflate):
    payloads = [DATA[n : n + size] for n, size in enumerate([400_000, 3, 90_000, 0, 700_000] * 2)]
    with up.RecordWriter(path, "gzip") as writer:
        for payload in payloads:
            writer.write(payload)
    for number, payload in enumerate(payloads):
        assert list(pipe := up.RecordPipe(path, records=[number])) == [payload]
    assert pipe.stats().bytes_inflated < 1_200_000 and list(up.RecordPipe(path)) == payloads


def damaged_files():
    rng, sound = random.Random(1), ENCODINGS["gzip"]
    frames = bytearray(DATA)
    for _ in range(25):
        at = rng.randrange(len(frames))
        frames[at : at + rng.choice([1, 1, 40, 3000])] = rng.randbytes(rng.choice([1, 1, 0, 40]))
    yield deflated(bytes(frames))
    yield from (sound[:-30_000], sound[:-1] + b"?", sound + b"garbage")
    for encoding in ("gzip", "gzip", "stored", "large members"):
        data = bytearray(ENCODINGS[encoding])
        data[rng.randrange(len(data) // 3, len(data))] ^= 1 << rng.randrange(8)
        yield bytes(data)


@pytest.mark.parametrize("number", range(8))
def test_damage_is_reported_alike(path, inflate, number):
    path.write_bytes(next(islice(damaged_files(), number, None)))
    assert len(up.RecordPipe(path)) > 900
    for options in (
        {"on_error": "raise"},
        {},
        {"check_integrity": False},
        {"shuffle": True},
        *({"rank": rank, "world_size": 3} for rank in range(3)),
    ):
        pipe = up.RecordPipe(path, **{"on_error": "skip", **options})
        found = outcome(pipe.replace())
        assert found == outcome_from_starts(pipe)
        assert found[2] or found[1] != "None" or "rank" in options


@pytest.mark.parametrize("check_integrity", [True, False])
@pytest.mark.parametrize("encoding", ["stored", "gzip"])
def test_damage_after_the_scan_is_never_silent(path, inflate, encoding, check_integrity):
    path.write_bytes(ENCODINGS[encoding])
    assert len(up.RecordPipe(path)) == len(PAYLOADS)
    for offset in random.Random(2).sample(range(len(ENCODINGS[encoding])), 6):
        flip(path, offset)
        ranks = [
            until_error(up.RecordPipe(path, rank=r, world_size=4, check_integrity=check_integrity))
            for r in range(4)
        ]
        for rank, (items, error) in enumerate(ranks):
            assert isinstance(error, up.CorruptRecordError) or items == PAYLOADS[750 * rank :][:750]
        assert any(error for _, error in ranks)
        if check_integrity:
            items, left = outcome(up.RecordPipe(path, on_error="skip"))[0], iter(PAYLOADS)
            assert all(item in left for item in items)  # in order, and none twice
        flip(path, offset)


def test_damaged_entry_points_are_ignored_and_made_again(path, cache):
    assert is_entered(path)
    (kept,) = cache.rglob("*.inflate")
    sound = kept.read_bytes()
    for offset in (3, 20, 33, 100, len(sound) // 2, len(sound) - 5000, len(sound) - 1, None):
        kept.write_bytes(sound if offset else sound[:-9])
        if offset:
            flip(kept, offset)
        assert list(up.RecordPipe(path)) == PAYLOADS
        assert is_entered(path) and kept.read_bytes() == sound


def test_a_cache_that_is_removed_in_mid_pass(tmp_path, cache):
    (tmp_path / "a").write_bytes(ENCODINGS["gzip"] * 8)
    pipe = up.RecordPipe(tmp_path, records=range(0, 24_000, 3), channel_bytes=1, threads=1)
    records = iter(pipe)
    first = next(records)
    shutil.rmtree(cache)
    assert [first, *records] == PAYLOADS[::3] * 8


def test_stale_entry_points(path):
    assert is_entered(path)
    path.write_bytes(deflated(oracle.frames([b"new"]) + DATA))
    assert list(up.RecordPipe(path)) == [b"new", *PAYLOADS]
    assert list(up.RecordPipe(path, records=[2001])) == [PAYLOADS[2000]]


@pytest.mark.parametrize("how", ["pipe", "command", "portable"])
def test_an_index_without_entry_points_gets_them(path, cache, monkeypatch, how):
    assert main(["index", str(path), *["--portable"] * (how == "portable")]) == 0
    shutil.rmtree(cache if how == "portable" else cache / "inflating")
    if how == "command":
        assert main(["index", str(path)]) == 0
    else:
        assert is_entered(path)
    monkeypatch.delattr(Scanner, "scan")
    assert is_entered(path) and not list(cache.rglob("*.tmp"))


def test_a_cache_that_cannot_be_written(path, cache, monkeypatch):
    (cache / "inflating").touch(0o444)
    monkeypatch.setattr("uringpipe.sources.tfrecord.index.inflating._TOLERATED_BYTES", 1000)
    with pytest.warns(UserWarning, match="inflated from its start"):
        assert not is_entered(path)


def test_the_real_interval_costs_under_two_percent(path, cache, monkeypatch):
    monkeypatch.setattr(inflate_cache, "INTERVAL_BYTES", REAL_INTERVAL)
    path.write_bytes(gzip.compress(DATA * 8, 1))
    pipe = up.RecordPipe(path, rank=7, world_size=8)
    assert list(pipe) == PAYLOADS and pipe.stats().bytes_inflated < len(DATA) + 2 * REAL_INTERVAL
    assert 0 < sum(p.stat().st_size for p in cache.rglob("*.inflate")) < 0.02 * 8 * len(DATA)


def test_the_stored_sample(tmp_path, cache, monkeypatch, inflate):
    monkeypatch.setattr(inflate_cache, "INTERVAL_BYTES", 5000)
    path = Path(shutil.copy(SAMPLES / "entered.gz", tmp_path))
    os.utime(path, ns=(0, 10**18))
    payloads = oracle.unframe(gzip.decompress(path.read_bytes()))
    assert len(up.RecordPipe(path)) == len(payloads)
    (kept,) = cache.rglob("*.v1.inflate")
    shutil.copy(SAMPLES / "entered.v1.inflate", kept)
    monkeypatch.delattr(Scanner, "scan")
    ranks = [up.RecordPipe(path, rank=r, world_size=9, check_integrity=False) for r in range(9)]
    assert flat(ranks) == payloads
    # One starts in the middle of a member, and the other at the start of the next.
    assert ranks[6].stats().bytes_inflated < 25_000 and ranks[8].stats().bytes_inflated < 20_000
