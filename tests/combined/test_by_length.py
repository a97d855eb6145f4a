"""Single items, `Group`, `Buckets`, pairs under `Pack`, and what a stream keeps between passes."""

import threading
from collections import UserDict

import numpy as np
import pytest
import torch
from data_sets import ID, flat, ids, plain, until_error, wait_until
from stream_sets import TOKENS, check_every_resume, jitter, passes, varied, write_documents
from torch.utils.data import DataLoader

import uringpipe as up


@pytest.fixture
def source(tmp_path):
    write_documents(tmp_path / "a", varied(53))
    return lambda **options: up.ExamplePipe(tmp_path / "a", TOKENS, **options)


@pytest.mark.parametrize("transform", [None, jitter])
@pytest.mark.parametrize("expand", [None, up.Pack(5, "ids"), up.Windows(2, field="ids")], ids=str)
def test_without_a_batch_size_the_items_are_handed_over(source, expand, transform):
    def make(size=None, num_batches=12, **more):
        options = {"shuffle": 7, "transform": transform, "num_batches": num_batches}
        return up.rebatch(source(shuffle=True), size, expand, **options, **more)

    assert passes(make(), 2) == list(map(flat, passes(make(4, 3, collate=list), 2)))
    assert len(make()) == 12
    check_every_resume(make)
    with pytest.raises(ValueError, match="needs a batch_size"):
        make(collate=list)


def described(records, rng):
    """None to two items for a group."""
    return [{"id": ids(records), "n": n} for n in range(rng.integers(3))]


def test_a_group_has_consecutive_records(source):
    group = up.Group(5, lambda records: [ids(records)])
    assert list(up.rebatch(source(), None, group)) == [
        [*range(53)][n : n + 5] for n in range(0, 53, 5)
    ]
    endless = up.rebatch(source(), None, group, num_batches=22)
    assert flat(endless) == [*range(53), *range(53), *range(4)]
    large = up.rebatch(source(), None, up.Group(120, group.f), num_batches=2)
    assert flat(large) == ([*range(53)] * 5)[:240]
    with pytest.raises(ValueError, match="gave no item"):
        list(up.rebatch(source(), None, up.Group(120, lambda records: []), num_batches=2))


@pytest.mark.parametrize("shuffle", [0, 4])
def test_groups_resume_across_epochs(source, shuffle):
    group = up.Group(5, described)
    check_every_resume(
        lambda: up.rebatch(source(shuffle=True), 2, group, shuffle=shuffle, num_batches=7)
    )
    small = source(channel_bytes=4096, transform=lambda record: record)
    assert passes(up.rebatch(small, 2, group), 2) == passes(up.rebatch(source(), 2, group), 2)


def tokenized(record):
    return {**record, "mask": [1] * len(record["ids"]), "text": "t"}


@pytest.mark.parametrize("transform", [None, tokenized])
def test_buckets_hold_each_record_once_within_the_budget(tmp_path, transform):
    lengths = np.random.default_rng(0).lognormal(3.5, 0.8, 6000).clip(0, 400).astype(int)
    documents = write_documents(tmp_path / "a", lengths.tolist())
    pipe = up.ExamplePipe(tmp_path / "a", TOKENS, transform=transform)
    batches = list(buckets := up.rebatch(pipe, None, up.Buckets(1024, "ids")))
    read = {
        id: row for b in batches for id, row in zip(plain(b["id"]), plain(b["ids"]), strict=True)
    }
    assert read == dict(enumerate(documents)) and len(ids(batches)) == 6000
    sizes = [batch["ids"].padded().numel() for batch in batches]
    assert max(sizes) <= 1024 and sum(sizes) < 1.05 * lengths.sum() and np.mean(sizes) > 930
    longest = [int(batch["ids"].lengths.max()) for batch in batches[:90]]
    assert abs(np.corrcoef(longest, range(90))[0, 1]) < 0.4 and ids(buckets) != ids(batches)
    assert not transform or all(torch.equal(b["mask"].offsets, b["ids"].offsets) for b in batches)
    other = up.rebatch(
        pipe.replace(channel_bytes=1 << 14, threads=1), None, up.Buckets(1024, "ids")
    )
    assert [ids([batch]) for batch in other] == [ids([batch]) for batch in batches]


@pytest.mark.parametrize("by", [None, "records", "items"])
def test_buckets_resume(source, tmp_path, by):
    write_documents(tmp_path / "b", varied(20, 1), 1)

    def make(**options):
        pipes = [source(shuffle=True, **options), up.ExamplePipe(tmp_path / "b", TOKENS, **options)]
        feed = up.mix(pipes, [2, 1], num_batches=None, by=by) if by else pipes[0]
        return up.rebatch(feed, None, up.Buckets(24, "ids", pool=4), num_batches=11)

    check_every_resume(make)
    batches = flat(passes(make(), 3))
    assert batches == flat(passes(make(transform=lambda record: record), 3))
    assert all(
        id // 1000 == t // 100_000
        for b in batches
        for id, row in zip(b["id"], b["ids"], strict=True)
        for t in row
    )


def test_buckets_in_workers_and_on_ranks(source):
    def rank(number):
        pipe = source(rank=number, world_size=3, even_batches=False)
        return DataLoader(up.rebatch(pipe, None, up.Buckets(24, "ids")), None, num_workers=2)

    assert sorted(flat(ids(rank(number)) for number in range(3))) == list(range(53))


def test_what_buckets_cannot_do_is_named(source):
    with pytest.raises(ValueError, match=r"record \d+ .*length of 1\d is over max_tokens=9"):
        list(up.rebatch(source(), None, up.Buckets(9, "ids")))
    for name, cause in (("idz", "no field 'idz'"), ("id", "no length")):
        with pytest.raises(ValueError, match=cause):
            list(up.rebatch(source(), None, up.Buckets(99, name)))
    with pytest.raises(ValueError, match="batch_size=None"):
        up.rebatch(source(), 4, up.Buckets(99, "ids"))


PAIR = {**ID, "inputs": up.VarLenFeature(torch.int32), "targets": up.VarLenFeature(torch.int16)}
ROOM = {"inputs": 20, "targets": 8}


@pytest.fixture
def pairs(tmp_path):
    """Each token is its record's number, counted from 3. Some inputs and targets are empty."""
    lengths = np.random.default_rng(0).integers(0, [12, 6], (700, 2)).tolist()
    with up.RecordWriter(tmp_path / "pairs") as writer:
        for id, (inputs, targets) in enumerate(lengths, 3):
            writer.write({"id": id, "inputs": np.full(inputs, id), "targets": np.full(targets, id)})
    return up.ExamplePipe(tmp_path / "pairs", PAIR)


def unpacked(rows):
    """Each segment's inputs and targets, after a check of its positions and of the padding."""
    for row in rows:
        for number in range(1, max(int(row[f"{name}_segment_ids"].max()) for name in ROOM) + 1):
            own = {name: row[f"{name}_segment_ids"] == number for name in ROOM}
            assert all(
                plain(row[f"{n}_positions"][at]) == [*range(at.sum())] for n, at in own.items()
            )
            yield [plain(row[name][at]) for name, at in own.items()]
        assert not any(row[name][row[f"{name}_segment_ids"] == 0].any() for name in ROOM)


@pytest.mark.parametrize("eos", [None, 1])
@pytest.mark.parametrize("transform", [None, lambda record: record])
def test_pairs_are_packed_side_by_side(pairs, eos, transform):
    rows = list(
        up.rebatch(pairs.replace(transform=transform), None, up.Pack(ROOM, eos=eos, split=False))
    )
    records = [[plain(record[name]) + [eos] * bool(eos) for name in ROOM] for record in pairs]
    assert sorted(unpacked(rows)) == sorted(record for record in records if flat(record))
    assert [(len(rows[0][n]), rows[0][n].dtype) for n in ROOM] == [
        (20, torch.int32),
        (8, torch.int16),
    ]
    assert len(rows) < 1.15 * max(
        sum(len(r[i]) for r in records) / n for i, n in enumerate((20, 8))
    )


def test_pairs_resume(pairs):
    pack = up.Pack(ROOM, eos=1, split=False)
    check_every_resume(lambda: up.rebatch(pairs, 40, pack, shuffle=50, num_batches=5))
    with pytest.raises(ValueError, match="can't be split"):
        up.Pack(ROOM, split=True)


def test_truncate_cuts_what_would_be_refused(pairs):
    room = {"inputs": 20, "targets": 3}
    _, error = until_error(up.rebatch(pairs, None, up.Pack(room, eos=1)))
    assert "of 'targets'" in str(error) and "truncate=True" in str(error)
    rows = up.rebatch(pairs, None, up.Pack(room, eos=1, truncate=True))
    expected = [[[*plain(r["inputs"]), 1], [*plain(r["targets"])[:2], 1]] for r in pairs]
    assert sorted(unpacked(rows)) == sorted(expected)
    rows = up.rebatch(pairs, None, up.Pack(4, "inputs", split=False, truncate=True))
    tokens = [token for row in rows for token in plain(row["inputs"]) if token]
    assert sorted(tokens) == flat(plain(record["inputs"])[:4] for record in pairs)


@pytest.mark.parametrize("eos", [None, 1])
def test_an_empty_value_has_no_dtype(source, eos):
    def tokenize(record):
        return {"ids": record["ids"] if record["id"] % 5 else torch.tensor([])}

    rows = list(up.rebatch(source(transform=tokenize), 4, up.Pack(6, "ids", eos=eos)))
    assert {batch["ids"].dtype for batch in rows} == {torch.int32}


@pytest.mark.parametrize("shuffle", [0, 30])
def test_short_passes_transform_each_record_once_and_leave_no_thread(tmp_path, shuffle):
    write_documents(tmp_path / "a", [3] * 20_000)
    seen, before = [], set(threading.enumerate())

    def make(num_batches):
        pipe = up.ExamplePipe(tmp_path / "a", TOKENS, transform=lambda r: seen.append(r) or r)
        return up.rebatch(pipe, 4, up.Pack(6, "ids"), shuffle=shuffle, num_batches=num_batches)

    short = make(5)
    batches = flat(passes(short, 30))
    assert len(set(ids(seen))) == len(seen) and wait_until(
        lambda: set(threading.enumerate()) <= before
    )
    assert batches == plain(list(make(150)))


def test_an_error_that_was_read_ahead_waits_for_its_pass(source):
    pipe = source(transform=lambda record: record if record["id"] != 20 else 1 / 0)
    batches = up.rebatch(pipe, 4, num_batches=2)
    assert ids(batches) + ids(batches) == list(range(16))
    read, error = until_error(batches)
    assert ids(read) == [16, 17, 18, 19] and isinstance(error, ZeroDivisionError)


def test_a_record_that_is_too_long_for_buckets_is_refused_in_its_turn(tmp_path):
    write_documents(tmp_path / "a", [4] * 500 + [99] + [4] * 99)
    for size in (4096, 1 << 26):
        pipe = up.ExamplePipe(tmp_path / "a", TOKENS, channel_bytes=size)
        read, error = until_error(up.rebatch(pipe, None, up.Buckets(16, "ids", pool=7)))
        assert sorted(ids(read)) == list(range(500)) and "record 500" in str(error)


def test_buckets_take_a_tokenizers_mapping(source):
    pipe = source(transform=lambda r: UserDict(ids=r["ids"].tolist(), pair=([1, 2], 3)))
    batch = next(iter(up.rebatch(pipe, None, up.Buckets(24, "ids"))))
    assert isinstance(batch["ids"], up.Ragged) and plain(batch["pair"][0])[0] == [1, 2]
