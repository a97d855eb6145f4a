"""`Batched`, expanders in a row, and streams that stay in columns."""

import os
import random
import sys
import tracemalloc
from collections import UserDict
from itertools import islice

import numpy as np
import pytest
import torch
from data_sets import ID, flat, ids, numbered, plain, until_error
from stream_sets import TOKENS, check_every_resume, explode, passes, varied, write_documents

import uringpipe as up

TABLE = {
    **TOKENS,
    "text": up.FixedLenFeature((), str),
    "data": up.FixedLenFeature((), bytes, key="text"),
    "words": up.VarLenFeature(bytes),
    "pair": up.FixedLenFeature((2,), torch.bfloat16),
}


@pytest.fixture
def table(tmp_path):
    def make(name="a", count=53, **options):
        if not (tmp_path / name).exists():
            first = 1000 * (ord(name) - ord("a"))
            with up.RecordWriter(tmp_path / name) as writer:
                for id, n in enumerate(varied(count, first), first):
                    text = {"text": f"{id} " * n, "words": [b"%d" % id] * (id % 3 + 1)}
                    writer.write({"id": id, "ids": np.arange(n) + id, "pair": [0.5, n], **text})
        return up.ExamplePipe(tmp_path / name, TABLE, **options)

    return make


def rows_of(batches):
    return [
        dict(zip(batch, row, strict=True))
        for batch in plain(list(batches))
        for row in zip(*batch.values(), strict=True)
    ]


def keep_odd(batch):
    is_odd = batch["id"] % 2 == 1
    return {name: column[is_odd] for name, column in batch.items() if name != "text"}


def tokenize(batch):
    return UserDict(ids=[list(map(int, text.split())) for text in batch["text"]])


def sample(batch, rng):
    """It draws from every generator."""
    chosen = torch.from_numpy(rng.random(len(batch["id"])) < 0.6)
    draw = random.randrange(99) + np.random.randint(99) + torch.randint(99, batch["id"].shape)
    return {"id": batch["id"][chosen], "ids": batch["ids"][chosen], "draw": draw[chosen]}


@pytest.mark.parametrize("shuffle", [0, 20])
@pytest.mark.parametrize("size", [1, 7, 500])
def test_a_mix_is_gathered_as_its_records_would_be_collated(table, shuffle, size):
    def make(options=(), **more):
        pipes = [table(name, shuffle=True, **dict(options)) for name in "abc"]
        both = up.mix(pipes, [3, 1, 2], num_batches=200)
        return list(up.rebatch(both, size, shuffle=shuffle, **more))

    batches = make()
    assert rows_of(batches) == plain(flat(make(collate=list)))
    assert plain(batches) == plain(make({"channel_bytes": 4096}))
    kinds = list(map(type, next(iter(table(batch_size=2))).values()))
    assert all(list(map(type, batch.values())) == kinds for batch in batches)


def test_pipes_whose_columns_differ_are_still_batched(tmp_path):
    write_documents(tmp_path / "a", [2] * 9)
    specs = up.VarLenFeature(torch.int32), up.VarLenFeature(torch.int64)
    pipes = [up.ExamplePipe(tmp_path / "a", {"ids": spec}) for spec in specs]
    (batch,) = up.rebatch(up.mix(pipes, [1, 1], num_batches=9), 9)
    assert plain(batch["ids"]) == [r["ids"].tolist() for r in up.mix(pipes, [1, 1], num_batches=9)]


@pytest.mark.parametrize("expand", [None, up.Batched(keep_odd)], ids=["bare", "filter"])
@pytest.mark.parametrize("shuffle", [0, 5000])
@pytest.mark.parametrize("mixes", [False, True])
def test_no_python_runs_for_each_record(table, expand, shuffle, mixes):
    source = table(count=20_000)
    if mixes:
        source = up.mix([source, table("b", 20_000)], [1, 1], num_batches=20_000, by="records")
    batches, calls = iter(up.rebatch(source, 1000, expand, shuffle=shuffle)), []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(None))
    try:
        count = sum(len(batch["id"]) for batch in batches)
    finally:
        sys.setprofile(None)
    assert count >= 9_900 and len(calls) < 30_000


def test_a_window_keeps_only_the_fields_that_were_asked_for(tmp_path):
    """A small field's bytes lie in the buffers that the whole records were read into."""

    def resident():
        with open("/proc/self/statm") as figures:
            return int(figures.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    with up.RecordWriter(tmp_path / "a") as writer:
        for _ in range(100):
            writer.write({"caption": b"a cat", "image": bytes(100_000)})
    caption = {"caption": up.FixedLenFeature((), bytes)}
    pipe = up.ExamplePipe([tmp_path / "a"] * 30, caption, channel_bytes=1 << 22)
    for expand in (None, up.Batched(dict, size=16)):
        before = resident()
        batches = iter(up.rebatch(pipe, 4, expand, shuffle=3000))
        assert next(batches)["caption"] == [b"a cat"] * 4 and resident() - before < 100 << 20


@pytest.mark.parametrize("options", [{}, {"channel_bytes": 4096}, {"transform": dict}], ids=str)
def test_batched_gets_consecutive_records_and_gives_any_rows(table, options):
    seen = []

    def watched(batch):
        seen.append(batch["id"].tolist())
        return {"id": batch["id"].repeat_interleave(batch["id"] % 3)}

    batches = up.rebatch(table(**options), 4, up.Batched(watched, size=10))
    assert ids(batches) == flat([id] * (id % 3) for id in range(53))
    assert seen == [[*range(53)][first : first + 10] for first in range(0, 53, 10)]
    seen.clear()
    list(up.rebatch(table(**options), 4, up.Batched(watched, size=120), num_batches=2))
    assert seen == [([*range(53)] * 3)[:120]]


def test_a_filter_keeps_every_kind_of_column(table):
    expected = rows_of(table(batch_size=5))
    for row in expected:
        del row["text"]
    odd = up.Batched(keep_odd, size=9)
    assert rows_of(up.rebatch(table(), 4, odd)) == expected[1::2]
    assert plain(list(up.rebatch(table(), None, odd))) == expected[1::2]
    assert rows_of(up.rebatch(table(), 4, odd, transform=dict)) == expected[1::2]


def test_lists_count_as_columns(table):
    def listed(batch):
        own = batch["id"].tolist()
        return {
            "id": own,
            "half": [id // 2 if id < 4 else id / 2 for id in own],
            "flag": [id > 3 for id in own],
            "alike": [[id, id] for id in own],
            "arrays": [np.arange(id % 3, dtype=np.int16) for id in own],
            "deep": [[[0.5] * (id // 4)] for id in own],
            "inner": {"bytes": [b"%d" % id for id in own], "str": list(map(str, own))},
            "array": np.array(own)[::-1][::-1],
        }

    (batch,) = up.rebatch(table(count=8), 8, up.Batched(listed, size=4))
    assert plain(batch) == plain(listed({"id": torch.arange(8)}))
    assert [batch[name].dtype for name in ("id", "flag")] == [torch.int64, torch.bool]
    assert all(isinstance(batch[name], up.Ragged) for name in ("alike", "arrays", "deep"))
    assert isinstance(batch["inner"]["bytes"], up.BytesColumn)


def test_batched_may_use_its_memory_again(table):
    memory = torch.zeros(5, dtype=torch.int64)
    reusing = up.Batched(lambda batch: {"id": memory.copy_(batch["id"])}, size=5)
    assert ids(up.rebatch(table(count=50), 20, reusing)) == [*range(50)]


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda b: b["id"] > 3, TypeError, "column[mask]"),
        (lambda b: [True] * 10, TypeError, "column[mask]"),
        (lambda b: None, TypeError, "returned None"),
        (lambda b: {"id": b["id"], "n": 3}, TypeError, "'n' must be a tensor"),
        (lambda b: {"id": b["id"], "n": [3]}, ValueError, "'id' has 10 and 'n' has 1"),
        (lambda b: b["nothing"], KeyError, "nothing"),
    ],
)
def test_a_fault_in_batched_names_its_first_record(table, function, kind, words):
    faulty = up.Batched(lambda b: function(b) if b["id"][0] == 20 else {"id": b["id"]}, size=10)
    before, error = until_error(up.rebatch(table(), 5, faulty))
    assert ids(before) == [*range(20)] and type(error) is kind and words in str(error)
    assert "record 20 at" in error.__notes__[0]


@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_predicate_is_no_expand(table, shape):
    with pytest.raises(TypeError, match=r"\[record\] if keep else"):
        list(up.rebatch(table(), 2, lambda record: record["id"].view(shape) > 3))


def jittered(item, rng):
    return [{**item, "jitter": int(rng.integers(999)) + random.randrange(999)}] * rng.integers(3)


SAMPLE = up.Batched(sample, size=6)
ROWS = {
    "batched": SAMPLE,
    "text": [up.Batched(tokenize, size=7), up.Pack(9, "ids", eos=2)],
    "whole": [up.Batched(tokenize, size=7), up.Pack(12, "ids", eos=2, split=False), jittered],
    "functions": [explode, jittered],
    "after packing": [up.Pack(5, "ids"), jittered, up.Group(3, lambda rows: rows[::-1])],
    "windows": [SAMPLE, up.Windows(2, field="ids", sample=2), up.Batched(dict, size=5)],
}


@pytest.mark.parametrize("shuffle", [0, 8])
@pytest.mark.parametrize("name", ROWS)
def test_expanders_in_a_row_resume_and_ignore_speed_options(table, name, shuffle):
    def make(**options):
        pipes = [table(name, 17, shuffle=True, **options) for name in "ab"]
        source = up.mix(pipes, [2, 1], num_batches=None, by="records") if shuffle else pipes[0]
        return up.rebatch(source, 3, ROWS[name], shuffle=shuffle, num_batches=7)

    check_every_resume(make)
    assert passes(make(), 3) == passes(make(channel_bytes=1, threads=1), 3)


def test_a_row_gives_what_its_steps_give_one_after_another(table):
    def one_by_one(record):
        return {"ids": torch.tensor(tokenize({"text": [record["text"]]})["ids"][0], dtype=int)}

    for size, last in ((4, up.Pack(9, "ids", eos=2)), (None, up.Buckets(30, "ids", pool=3))):
        found, expected = (
            plain(list(up.rebatch(source, size, steps)))
            for source, steps in (
                (table(), [up.Batched(tokenize, size=7), last]),
                (table(transform=one_by_one), last),
            )
        )
        assert found == expected if size else sorted(map(str, found)) == sorted(map(str, expected))
    assert passes(up.rebatch(table(), 4, [explode]), 2) == passes(
        up.rebatch(table(), 4, explode), 2
    )
    with pytest.raises(ValueError, match="saved for"):
        up.rebatch(table(), 4, ROWS["text"]).load_state_dict(up.rebatch(table(), 4).state_dict())


def drawing(record):
    yield {"id": record["id"], "draw": random.random() + np.random.rand() + float(torch.rand(()))}


@pytest.mark.parametrize(
    "expand", [drawing, up.Group(2, lambda records: drawing(records[0])), SAMPLE, [SAMPLE, drawing]]
)
def test_global_draws_belong_to_the_record(table, expand):
    before = random.getstate(), torch.get_rng_state()
    first, second = passes(up.rebatch(table(), 4, expand), 2)
    assert random.getstate() == before[0] and torch.equal(torch.get_rng_state(), before[1])
    assert [first, second] == passes(up.rebatch(table(), 4, expand), 2) and first != second


@pytest.mark.parametrize(
    "steps",
    [
        up.Batched(lambda batch: {"id": []}, size=200),
        [up.Batched(dict, size=200), lambda record: []],
        [lambda record: [], up.Batched(dict)],
        [up.Pack(4, "ids"), up.Group(3, lambda rows: [])],
    ],
)
def test_a_row_that_keeps_nothing_raises(table, steps):
    for num_batches in (None, 1):
        with pytest.raises(ValueError, match="gave no item"):
            list(up.rebatch(table(), 2, steps, num_batches=num_batches))


def test_uneven_shares_are_seen_through_a_tokenizer(tmp_path):
    def make(weights, **by):
        pipes = [up.ExamplePipe(tmp_path / name, TOKENS) for name in "ab"]
        steps = [up.Batched(lambda batch: {"ids": batch["ids"]}, size=100), up.Pack(50, "ids")]
        return up.rebatch(up.mix(pipes, weights, num_batches=None, **by), 40, steps, num_batches=9)

    write_documents(tmp_path / "a", [2] * 99)
    write_documents(tmp_path / "b", [18] * 99, 1)
    with pytest.raises(ValueError, match=r"about 0.1, 0.9. Pass the weights \[0.9, 0.1\]"):
        list(make([1, 1]))
    tokens = torch.cat([batch["ids"] for batch in make([0.9, 0.1], by="records")])
    assert 0.45 < (tokens > 100_000).float().mean() < 0.55
    with pytest.raises(ValueError, match="a rebatch for each"):
        make([1, 1], by="items")


def test_many_rebatches_share_their_threads(tmp_path):
    folder = numbered(tmp_path, [50])
    streams = [
        up.rebatch(up.ExamplePipe(folder, ID, transform=dict), 2, transform=dict, num_batches=999)
        for _ in range(40)
    ]
    before = len(os.listdir("/proc/self/task"))
    steps = up.mix(streams, [1] * 40, num_batches=300)
    assert max(len(os.listdir("/proc/self/task")) for _ in steps) - before < 32


def test_windows_refuse_absurd_sizes_at_once():
    tracemalloc.start()
    try:
        for wrong in (
            {"offsets": range(2**40)},
            {"offsets": {"a": range(2**70)}},
            {"length": 2**40},
        ):
            with pytest.raises(ValueError, match=next(iter(wrong))):
                up.Windows(**wrong)
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


def test_windows_cost_in_proportion_to_their_named_offsets():
    def calls(names):
        record = {f"field{n}": torch.arange(2) for n in range(names)}
        windows, seen = up.Windows(offsets=dict.fromkeys(record, (0, 1))), []
        sys.setprofile(lambda *event: seen.append(None))
        try:
            assert len(list(islice(windows(record), 2))) == 1
        finally:
            sys.setprofile(None)
        return len(seen)

    assert calls(400) < 5 * calls(100)


@pytest.mark.parametrize("size", [1, 8])
@pytest.mark.parametrize("as_index", [lambda mask: mask, lambda mask: mask.nonzero()[:, 0]])
def test_a_list_of_texts_is_filtered_like_the_other_columns(table, as_index, size):
    def every_third(batch):
        index = as_index(batch["id"] % 3 == 0)
        return {name: column[index] for name, column in batch.items()}

    (batch,) = up.rebatch(table(), 100, up.Batched(every_third, size=size))
    assert type(batch["text"]) is list
    assert batch["text"] == [record["text"] for record in table()][::3]


@pytest.mark.parametrize("item", [b"a", "a", [1, 2], 0.5])
@pytest.mark.parametrize("empty_call", [0, 1])
def test_a_call_whose_lists_are_all_empty_joins_any_other(table, item, empty_call):
    def lists(batch):
        return {"x": [[] if id // 2 == empty_call else [item] for id in batch["id"].tolist()]}

    (batch,) = up.rebatch(table(count=4), 4, up.Batched(lists, size=2))
    assert isinstance(batch["x"], up.Ragged)
    assert plain(batch) == lists({"id": torch.arange(4)})


def test_listed_integers_are_never_rounded(table):
    def first(values):
        return next(iter(up.rebatch(table(), 2, up.Batched(lambda batch: {"x": values}))))["x"]

    assert first([np.uint64(2**60 + 1), np.int64(-1)]).tolist() == [2**60 + 1, -1]
    assert first(np.array([2**63 + 1, 5], np.uint64)).tolist() == [2**63 + 1, 5]
    for values in ([2**63 + 1, 5], [2**63 + 1] * 2, [2**70, 5]):
        with pytest.raises(ValueError, match="'x' have an integer that doesn't fit int64"):
            first(values)
