"""Pack, against a plain loop over the records."""

import sys

import numpy as np
import pytest
import torch
from data_sets import flat, opened, plain, until_error
from hypothesis import given, settings
from hypothesis import strategies as st
from stream_sets import TOKENS, check_every_resume, passes, varied, write_documents

import uringpipe as up


def rows_of(batches):
    return [dict(zip(b, row, strict=True)) for b in plain(batches) for row in zip(*b.values())]  # noqa: B905


def row_of(pieces, length):
    padding = [0] * (length - len(flat(pieces)))
    return {
        "ids": flat(pieces) + padding,
        "segment_ids": flat([n] * len(piece) for n, piece in enumerate(pieces, 1)) + padding,
        "positions": flat(range(len(piece)) for piece in pieces) + padding,
    }


def with_eos(documents, eos):
    return [each for tokens in documents if (each := tokens + [eos] * (eos is not None))]


def split_by_hand(documents, length):
    rows = [[]]
    for tokens in documents:
        while tokens:
            if not (room := length - len(flat(rows[-1]))):
                rows.append([])
                continue
            rows[-1].append(tokens[:room])
            tokens = tokens[room:]
    return [row_of(pieces, length) for pieces in rows]


def pieces_of(row):
    pairs = list(zip(row["ids"], row["segment_ids"], strict=True))
    return [[t for t, s in pairs if s == n] for n in range(1, max(row["segment_ids"]) + 1)]


@settings(max_examples=25)
@given(
    st.lists(st.integers(0, 20), min_size=1, max_size=30).filter(sum),
    st.integers(1, 25),
    st.sampled_from([None, 0, 2]),
    st.sampled_from([{}, {"channel_bytes": 1}, {"transform": dict}]),
)
def test_rows(tmp_path, lengths, length, eos, options):
    documents = with_eos(write_documents(tmp_path / "a", lengths), eos)
    pipe = up.ExamplePipe(tmp_path / "a", TOKENS, **options)
    pack = up.Pack(length, "ids", eos=eos)
    assert rows_of(list(up.rebatch(pipe, 3, pack))) == split_by_hand(documents, length)
    on_and_on = flat(passes(up.rebatch(pipe, 2, pack, num_batches=2), 3))
    assert rows_of(on_and_on) == split_by_hand(documents * (12 * length + 1), length)[:12]

    rows = rows_of(list(up.rebatch(pipe, 3, up.Pack(length + 20, "ids", eos=eos, split=False))))
    assert sorted(flat(map(pieces_of, rows))) == sorted(documents)
    assert rows == [row_of(pieces_of(row), length + 20) for row in rows]


def test_a_mix_is_packed_in_its_order(tmp_path, backend):
    def mixed():
        pipes = [up.ExamplePipe(tmp_path / str(n), TOKENS, shuffle=True) for n in range(3)]
        return up.mix([*pipes[:2], pipes[2].replace(transform=dict)], [3, 1, 2], num_batches=1500)

    for number, count in enumerate((700, 9, 300)):
        write_documents(tmp_path / str(number), varied(count, number), number)
    expected = split_by_hand(with_eos([record["ids"].tolist() for record in mixed()], 2), 16)
    assert rows_of(list(up.rebatch(mixed(), 8, up.Pack(16, "ids", eos=2)))) == expected


@pytest.mark.parametrize("sigma", [0.5, 1, 1.5])
def test_whole_documents_leave_little_padding(tmp_path, sigma):
    lengths = np.random.default_rng(0).lognormal(np.log(64), sigma, 5000).clip(1, 511).astype(int)
    documents = write_documents(tmp_path / "a", lengths)
    pack = up.Pack(512, "ids", eos=2, split=False)
    (batch,) = up.rebatch(up.ExamplePipe(tmp_path / "a", TOKENS), 10**4, pack)
    real = batch["segment_ids"] > 0
    assert real.float().mean() > 0.97 and batch["segment_ids"].amax(1).sum() == len(documents)
    assert sorted(batch["ids"][batch["ids"] > 2].tolist()) == flat(documents)


def test_whole_documents_resume_across_blocks(tmp_path):
    def make(**options):
        pipe = up.ExamplePipe(tmp_path / "a", TOKENS, shuffle=True, **options)
        return up.rebatch(pipe, 100, up.Pack(12, "ids", split=False), num_batches=8)

    write_documents(tmp_path / "a", varied(1500))
    check_every_resume(make)
    assert passes(make(), 1) == passes(make(channel_bytes=4000), 1)


@pytest.mark.parametrize("split", [True, False])
def test_no_python_runs_for_each_record(tmp_path, split):
    write_documents(tmp_path / "a", [2, 3] * 10_000)
    pipe, calls = up.ExamplePipe(tmp_path / "a", TOKENS), []
    rows = iter(up.rebatch(pipe, 64, up.Pack(64, "ids", eos=2, split=split)))
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(None))
    try:
        tokens = sum(int(batch["ids"].count_nonzero()) for batch in rows)
    finally:
        sys.setprofile(None)
    assert tokens == 70_000 and len(calls) < 20_000


def test_several_fields_and_fixed_lengths(tmp_path):
    with up.RecordWriter(tmp_path / "a") as writer:
        for first in (10, 20):
            writer.write({"ids": [first, first + 1], "mask": [0, 1], "weight": [0.5, 1.5]})
    features = {
        "ids": up.FixedLenFeature((2,), torch.int16),
        "mask": up.VarLenFeature(torch.bool),
        "weight": up.VarLenFeature(torch.float32),
    }
    pipe = up.ExamplePipe(tmp_path / "a", features)
    pack = up.Pack(4, list(features), eos={"ids": 2, "mask": True, "weight": 0.25})
    (batch,) = up.rebatch(pipe, 2, pack)
    assert plain(batch) == {
        "ids": [[10, 11, 2, 20], [21, 2, 0, 0]],
        "mask": [[False, True, True, False], [True, True, False, False]],
        "weight": [[0.5, 1.5, 0.25, 0.5], [1.5, 0.25, 0, 0]],
        "segment_ids": [[1, 1, 1, 2], [1, 1, 0, 0]],
        "positions": [[0, 1, 2, 0], [0, 1, 0, 0]],
    }
    dtypes = [torch.int16, torch.bool, torch.float32, torch.int64, torch.int64]
    assert [column.dtype for column in batch.values()] == dtypes
    (listed,) = up.rebatch(pipe, 2, pack, collate=list)
    assert plain(listed) == rows_of([batch])
    with pytest.raises(ValueError, match="eos=2 doesn't fit 'mask'"):
        list(up.rebatch(pipe, 2, up.Pack(4, ["ids", "mask"], eos=2)))


@pytest.mark.parametrize("mixes", [False, True])
@pytest.mark.parametrize("options", [{}, {"transform": dict}], ids=str)
def test_a_record_that_cant_be_packed_is_named(tmp_path, options, mixes):
    def pipe():
        features = dict.fromkeys(("ids", "more"), up.VarLenFeature(torch.int64))
        features["text"] = up.VarLenFeature(bytes)
        pipes = [up.ExamplePipe(tmp_path / name, features, **options) for name in "ab"]
        return up.mix(pipes, [1, 1], num_batches=None) if mixes else pipes[0]

    for name in "ab":
        with up.RecordWriter(tmp_path / name) as writer:
            for number in range(9):
                ids = [number] * (9 if (name, number) == ("a", 6) else 2)
                writer.write({"ids": ids, "more": [1, 1], "text": "a"})
    before, error = until_error(up.rebatch(pipe(), 1, up.Pack(2, ["more", "ids"])))
    assert "a: record 6 at" in str(error) and "'more' has 2 values and 'ids' has 9" in str(error)
    expected = []
    for record in pipe():
        if len(record["ids"]) > 2:
            break
        expected.append([record["ids"].tolist()])
    assert [batch["ids"].tolist() for batch in before] == expected
    with pytest.raises(ValueError, match=r"a: record 6 at .* 10 tokens can't stay whole"):
        list(up.rebatch(pipe(), 1, up.Pack(9, "ids", eos=1, split=False)))
    with pytest.raises(ValueError, match=r"record 0 .* no field 'idz'"):
        list(up.rebatch(pipe(), 1, up.Pack(9, "idz")))
    with pytest.raises(TypeError, match=r"record 0 .* 'text' is not one"):
        list(up.rebatch(pipe(), 1, up.Pack(9, ["ids", "text"])))


def test_sources_must_agree_on_the_dtype(tmp_path):
    write_documents(tmp_path / "a", [3, 4])
    pipes = [
        up.ExamplePipe(tmp_path / "a", {"ids": up.VarLenFeature(dtype)})
        for dtype in (torch.int32, torch.int64)
    ]
    with pytest.raises(TypeError, match="one dtype"):
        list(up.rebatch(up.mix(pipes, [1, 1], num_batches=20), 1, up.Pack(4, "ids")))


def test_documents_without_tokens_dont_spin(tmp_path):
    write_documents(tmp_path / "a", [0, 0])
    pipe = up.ExamplePipe(tmp_path / "a", TOKENS)
    with pytest.raises(ValueError, match="whole epoch"):
        list(up.rebatch(pipe, 1, up.Pack(4, "ids"), num_batches=1))


@pytest.mark.parametrize(
    "wrong",
    [
        {"length": 0},
        {"fields": []},
        {"fields": ["a", "a"]},
        {"fields": "positions"},
        {"fields": 3},
        {"eos": "a"},
        {"eos": 2**70},
        {"eos": {"b": 1}},
        {"split": 0},
    ],
    ids=str,
)
def test_bad_arguments(wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        up.Pack(**{"length": 4, "fields": "a"} | wrong)


@pytest.mark.parametrize("split", [True, False])
def test_a_state_that_points_past_its_record_is_no_end_of_the_pass(tmp_path, split):
    write_documents(tmp_path / "a", [3, 4, 2])
    rows = up.rebatch(up.ExamplePipe(tmp_path / "a", TOKENS), 1, up.Pack(4, "ids", split=split))
    next(iter(rows))
    state = rows.state_dict()
    state = opened(state)
    rows.load_state_dict(state | {"bookmark": state["bookmark"] | {"skip": 3}})
    with pytest.raises(ValueError, match="damaged"):
        list(rows)
