"""Damage that hides several records doesn't change the numbers of the others."""

import gzip
import json
import os
import random
from itertools import islice

import oracle
import pytest
from data_sets import ID, flat, ids, until_error
from tfds_folders import prepare, tensor

import uringpipe as up
from uringpipe.sources.tfrecord.index.scan import Scanner

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")

NUMBERED = {"id": None, "number": up.OriginFeature()}


def record(id):
    return {"id": [id], "pad": [b"x" * 1000]}


FRAME = len(oracle.frames([oracle.example(record(0))]))  # for ids below 128


def zero(path, first, count):
    """Lose these records, as a disk would: the file's time stays."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(first * FRAME + 500)
        file.write(bytes((count - 1) * FRAME))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def shard(tmp_path):
    """The first of two, with 100 of the 120 records."""
    shards = [list(map(record, range(100))), list(map(record, range(100, 120)))]
    prepare(tmp_path, {"id": tensor("int64")}, {"train": shards})
    return tmp_path / "toy-train.tfrecord-00000-of-00002"


def tfds(shard, split="train", features=None, **options):
    return up.TfdsPipe(shard.parent, split, features, **{"on_error": "skip", **options})


def sound(numbers, *lost):
    return [number for number in numbers if not any(number in each for each in lost)]


@pytest.mark.parametrize("kind", ["unscanned", "scanned before", "scanned after", "gzip"])
def test_one_damaged_place_shifts_no_record(shard, backend, kind):
    if kind == "scanned before":
        tfds(shard).as_map()
    zero(shard, 7, 5)
    if kind == "gzip":
        shard.write_bytes(gzip.compress(shard.read_bytes()))

    def read(split="train", features=None, **options):
        pipe = tfds(shard, split, features, **options)
        assert "scanned " not in kind or not pipe.options.index or pipe.as_map()
        return pipe

    lost = range(7, 12)
    assert ids(read("train[50:60]", on_error="raise")) == list(range(50, 60))
    assert ids(read("train[50:]", on_error="raise")) == list(range(50, 120))
    assert ids(read("train[9:13]")) == [12]
    assert ids(pipe := read("train[:80]")) == sound(range(80), lost)
    assert (pipe.stats().skipped, pipe.stats().bytes_lost) == (5, 5 * FRAME)
    items, error = until_error(read(on_error="raise"))
    assert ids(items) == list(range(7)) and f"record 7 at byte offset {7 * FRAME}" in str(error)

    picks = [99, 3, 9, 12, 12, 101]
    for index in ("auto", False):
        assert ids(read(records=picks, index=index)) == sound(picks, lost)
    for shuffle in [False, True] + ["global"] * (kind != "gzip"):
        pipe = read("train[:80]", NUMBERED, shuffle=shuffle, shuffle_bytes=30_000)
        items = flat(list(pipe.replace(rank=rank, world_size=3)) for rank in range(3))
        assert sorted(ids(items)) == sound(range(80), lost)
        assert ids(items) == [int(item["number"]) for item in items]
    for part in read().split([0.5, 0.5]):
        assert ids(part) == sound(part.options.records, lost)
    if kind != "gzip":
        assert int(read().as_map()[12]["id"]) == 12
        with pytest.raises(up.CorruptRecordError, match="record 9 at"):
            read().as_map()[9]


@pytest.mark.parametrize("index", ["auto", False])
def test_records_between_two_places_are_given_only_if_their_numbers_dont_matter(shard, index):
    zero(shard, 7, 5)
    zero(shard, 60, 3)
    lost = range(7, 12), range(60, 63)
    assert ids(tfds(shard, index=index)) == sound(range(120), *lost)
    assert ids(tfds(shard, "train[5:80]", index=index)) == sound(range(5, 80), *lost)
    assert ids(tfds(shard, "train[70:80]", on_error="raise")) == list(range(70, 80))
    assert ids(tfds(shard, "train[:30]", index=index)) == list(range(7))
    assert ids(tfds(shard, features=NUMBERED, index=index)) == sound(range(120), range(7, 63))
    with pytest.raises(up.CorruptRecordError, match="its number isn't certain"):
        list(tfds(shard, "train[20:30]", on_error="raise", index=index))


def test_an_index_from_before_the_damage_numbers_every_record(shard):
    features = {**ID, "number": up.OriginFeature()}
    pipes = [
        tfds(shard, features=NUMBERED, records=list(range(120))),
        up.ExamplePipe(shard, features, on_error="skip"),
    ]
    assert all(pipe.as_map() for pipe in pipes)
    zero(shard, 7, 5)
    zero(shard, 60, 3)
    for pipe in pipes:
        numbers = [int(item["number"]) for item in pipe]
        assert ids(pipe) == numbers == sound(range(len(pipe)), range(7, 12), range(60, 63))


def test_a_truncated_shard_loses_its_end(shard):
    os.truncate(shard, 90 * FRAME + 100)
    for shuffle in (False, True, "global"):
        assert sorted(ids(tfds(shard, shuffle=shuffle))) == sound(range(120), range(90, 100))
    with pytest.raises(up.CorruptRecordError, match=r"record 95 .* truncated"):
        list(tfds(shard, "train[95:]", on_error="raise"))


def test_damage_that_cannot_explain_the_count_is_an_error(shard):
    shard.write_bytes(bytes(40) + shard.read_bytes())
    with pytest.raises(up.CorruptRecordError, match="has 101 records, and"):
        list(tfds(shard, "train[50:60]"))


@pytest.mark.parametrize("batch_size", [None, 8])
def test_a_shuffled_run_that_met_such_damage_goes_on_exactly(shard, batch_size):
    zero(shard, 57, 5)
    pipe = tfds(shard, "train[:80]", shuffle=True, shuffle_bytes=20_000, batch_size=batch_size)
    expected = ids(pipe.replace())
    failing = pipe.replace(on_error="raise")
    items, error = until_error(failing)
    pipe.load_state_dict(failing.state_dict())
    assert error and ids(items) + ids(pipe) == expected
    for stop in range(0, len(pipe) - 5, 3):
        pipe.set_epoch(0)
        items, resumed = list(islice(pipe, stop + 1)), pipe.replace()
        resumed.load_state_dict(pipe.state_dict())
        assert ids(items) + ids(resumed) == expected


def test_without_a_count_numbers_that_may_have_moved_are_an_error(shard):
    zero(shard, 7, 5)
    pipe = up.ExamplePipe(shard, ID, on_error="skip")
    numbered = up.ExamplePipe(shard, {"number": up.OriginFeature()}, on_error="skip")
    slices = (pipe.replace(records=range(50, 60)), pipe.replace(records=slice(-3, None)))
    for other in (*slices, *pipe.split([0.5, 0.5]), numbered, numbered):
        with pytest.raises(up.CorruptRecordError, match=f"offset {7 * FRAME}.*--salvage"):
            next(iter(other))
    assert ids(pipe.replace(records=slice(2, 7))) == list(range(2, 7))
    assert len(list(pipe.replace(shuffle=True))) == 95


def test_a_damaged_payload_moves_no_record_between_parts(shard, tmp_path):
    def parts():
        return list(map(ids, up.ExamplePipe(shard, ID, on_error="skip").split([0.5, 0.5])))

    before, data = parts(), bytearray(shard.read_bytes())
    data[7 * FRAME + 500] ^= 1
    shard.write_bytes(data)
    assert parts() == [sound(part, [7]) for part in before]


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_compressed_file_damaged_after_indexing_shifts_no_record(shard, backend, on_error):
    def compress():
        (path := shard.with_name("a.gz")).write_bytes(gzip.compress(shard.read_bytes(), 0))
        os.utime(path, (1, 1))
        return path

    pipe = up.ExamplePipe(compress(), ID, on_error=on_error)
    assert len(pipe) == 100
    zero(shard, 7, 5)
    compress()
    assert ids(pipe.replace(records=slice(50, 60))) == list(range(50, 60))
    assert ids(pipe.replace(records=[3, 12, 70])) == [3, 12, 70]
    assert ids(pipe.replace(rank=1, world_size=2)) == list(range(50, 100))


def test_a_plain_pass_counts_damage_as_its_resumed_pass_will(shard):
    assert len(up.ExamplePipe(shard, ID)) == 100
    zero(shard, 7, 5)
    first, second = (up.ExamplePipe(shard, ID, on_error="skip") for _ in range(2))
    seen = ids(islice(first, 20))
    second.load_state_dict(first.state_dict())
    assert seen + ids(second) == sound(range(100), range(7, 12))


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_a_state_is_refused_where_damage_is_counted_otherwise(shard, shuffle, monkeypatch):
    def make():
        return up.ExamplePipe(shard, ID, on_error="skip", shuffle=shuffle)

    assert len(make()) == 100
    zero(shard, 7, 5)
    first = make()
    list(islice(first, 20))
    state = first.state_dict()
    monkeypatch.setenv("URINGPIPE_CACHE", str(shard.parent / ".another machine"))
    second = make()
    second.load_state_dict(state)
    with pytest.raises(ValueError, match=r"another number of records.*exact=False"):
        list(second)
    assert second.state_dict() == state
    with pytest.warns(UserWarning, match="may repeat"):
        second.load_state_dict(state, exact=False)
    assert 70 <= len(ids(second)) <= 80


def state_size(shard):
    """As TensorFlow Datasets has since it first noted counts."""
    info = json.loads((path := shard.with_name("dataset_info.json")).read_text())
    info["splits"][0]["numBytes"] = str(120 * (FRAME - 16))
    path.write_text(json.dumps(info))


@pytest.mark.parametrize("has_size", [False, True])
@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_records_that_were_cleanly_removed_shift_no_slice(shard, has_size, encode):
    if has_size:
        state_size(shard)
    data = shard.read_bytes()
    shard.write_bytes(encode(data[: 7 * FRAME] + data[9 * FRAME :]))
    cutting = [tfds(shard, split) for split in ("train[:50]", "train[50:60]", "train[50:]")]
    for pipe in (*cutting, tfds(shard, records=slice(20, 30), shuffle=True)):
        with pytest.raises(up.CorruptRecordError, match="has 98 records, and"):
            next(iter(pipe))
    assert ids(tfds(shard, "train[105:110]")) == list(range(105, 110))


def test_a_split_of_the_stated_size_is_sliced_with_no_scan(shard, monkeypatch):
    state_size(shard)
    monkeypatch.delattr(Scanner, "scan")
    assert ids(tfds(shard, "train[50:60]")) == list(range(50, 60))


@pytest.mark.parametrize("seed", range(40))
def test_whatever_the_damage_a_record_that_is_given_has_its_own_number(shard, seed):
    rng, data = random.Random(seed), bytearray(shard.read_bytes())
    for _ in range(rng.randrange(1, 4)):
        at, size = rng.randrange(len(data)), rng.choice([1, 30, 4096])
        data[at : at + size] = rng.choice([bytes(size), rng.randbytes(size), b"", b"x" * 2 * size])
    shard.write_bytes(rng.choice([bytes, bytes, gzip.compress])(data))
    start, stop = sorted(rng.sample(range(121), 2))
    options = {
        "shuffle": rng.random() < 0.5,
        "direct": seed % 4 == 0,
        "channel_bytes": 1 << seed % 22,
    }
    pipe = tfds(shard, f"train[{start}:{stop}]", NUMBERED, **options)
    items, error = until_error(pipe)
    assert ids(items) == [int(item["number"]) for item in items]
    assert len(set(ids(items))) == len(items) and set(ids(items)) <= set(range(start, stop))
    if error:
        assert isinstance(error, up.CorruptRecordError) and "says that it has 100" in str(error)
    else:
        assert len(items) + pipe.stats().skipped == stop - start
