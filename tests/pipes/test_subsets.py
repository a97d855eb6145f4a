"""The `records` option and `split`."""

import gzip
import itertools
import json
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pytest
import test_stored
import torch
from data_sets import ID, batches, flat, flip, ids, numbered, opened, pipe_over, until_error, write
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import uringpipe as up

COUNTS = (70, 0, 1, 89, 40)
TOTAL = sum(COUNTS)
KINDS = ("plain", "gzip", "files")
STORED_STATES = test_stored.SAMPLES / "subset-states-v1.jsonl"

bounds = st.none() | st.integers(-TOTAL - 5, TOTAL + 5)
numbers = st.lists(st.integers(0, TOTAL - 1), max_size=80)
subsets = (
    st.builds(slice, bounds, bounds, st.sampled_from([None, 1, 3, -1, -7]))
    | numbers
    | numbers.map(sorted)
    | st.sampled_from([range(5, 150), range(199, -1, -2), range(0)])
)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: numbered(tmp_path_factory.mktemp(kind), COUNTS, kind) for kind in KINDS}


def meant(records):
    return list(range(TOTAL))[records] if isinstance(records, slice) else list(records)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=30)
@given(
    records=subsets,
    shuffle=st.sampled_from([False, True, "global"]),
    world_size=st.integers(1, 3),
    batch_size=st.sampled_from([None, 7]),
    stop=st.integers(0, 12),
)
def test_a_subset_is_a_data_set(
    folders, backend, kind, records, shuffle, world_size, batch_size, stop
):
    shuffle = bool(shuffle) if kind == "gzip" else shuffle
    options = {"records": records, "shuffle": shuffle, "shuffle_bytes": 3000, "even_batches": False}
    got = []
    for rank in range(world_size):
        pipe = pipe_over(
            folders[kind], kind, rank=rank, world_size=world_size, batch_size=batch_size, **options
        )
        other, items, states = pickle.loads(pickle.dumps(pipe)), [], [pipe.state_dict()]
        for item in pipe:
            items.append(item)
            states.append(pipe.state_dict())
        assert len(items) == len(pipe)
        taken = min(stop, len(items))
        other.load_state_dict(json.loads(json.dumps(states[taken])))
        assert batches(other) == batches(items[taken:])
        got += ids(items)
    assert sorted(got) == sorted(meant(records))
    assert shuffle or got == meant(records)


@pytest.mark.parametrize("kind", KINDS)
def test_workers_share_a_subset_and_epochs_differ(folders, kind):
    records = [*range(0, TOTAL, 3), 5, 5]
    pipe = pipe_over(folders[kind], kind, records=records, shuffle=True, batch_size=8)
    loader = DataLoader(pipe, None, num_workers=2)
    first, second = ids(loader), ids(loader)
    assert sorted(first) == sorted(second) == sorted(records)
    assert first != second


@pytest.mark.parametrize("form", [tuple, np.array, torch.tensor, lambda r: np.array(r, np.uint8)])
def test_any_sequence_of_integers_is_the_same_subset(folders, form):
    pipe = pipe_over(folders["plain"], records=form([9, 2, 2]))
    pipe.load_state_dict(pipe.replace(records=[9, 2, 2]).state_dict())
    assert ids(pipe) == list(pipe.options.records) == [9, 2, 2]


def test_the_numbers_are_copied(folders):
    pipe = pipe_over(folders["plain"], records=(records := np.array([4, 8], np.int32)))
    records[0] = 5
    assert ids(pipe) == [4, 8]


def test_only_the_chosen_records_are_read(tmp_path, backend):
    path = write(tmp_path / "data", [bytes([n]) * 1000 for n in range(200)])
    pipe = up.RecordPipe(path, records=[150, 3, 4, 77])
    assert [record[0] for record in pipe] == [150, 3, 4, 77]
    assert pipe.stats().bytes_read == 4 * 1016


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_compressed_file_is_read_once_for_scattered_records(tmp_path, shuffle, engine_config):
    folder = numbered(tmp_path, [3000, 3000], "gzip", padding=400)
    engine_config["chunk_bytes"] = 512
    records = sorted([*range(0, 6000, 7), 14, 14, 5999])
    pipe = pipe_over(folder, records=records, shuffle=shuffle)
    assert sorted(ids(pipe)) == records
    assert pipe.stats().bytes_read <= sum(path.stat().st_size for path in folder.iterdir())


def test_a_slow_order_of_compressed_records_warns(tmp_path):
    pipe = pipe_over(numbered(tmp_path, [8000], "gzip"), records=slice(None, None, -1))
    with pytest.warns(UserWarning, match="Sort the record numbers"):
        assert ids([next(iter(pipe))]) == [7999]


@pytest.mark.parametrize("compressed", [False, True])
def test_damage_matters_only_in_the_chosen_records(tmp_path, compressed):
    path = write(tmp_path / "data", [bytes([n]) * 100 for n in range(50)])
    flip(path, 20 * 116 + 50)
    if compressed:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert [r[0] for r in up.RecordPipe(path, records=[3, 19, 21])] == [3, 19, 21]
    got, error = until_error(up.RecordPipe(path, records=[3, 20, 21]))
    assert len(got) == 1
    assert "record 20 at byte offset 2320" in str(error)
    with pytest.warns(UserWarning, match="record 20"):
        assert [r[0] for r in up.RecordPipe(path, records=[3, 20, 20, 21], on_error="skip")] == [
            3,
            21,
        ]


@pytest.mark.parametrize("kind", KINDS)
def test_a_record_draws_the_same_in_any_subset(folders, kind):
    pipe = pipe_over(folders[kind], kind, transform=lambda r, rng: (*ids([r]), rng.random()))
    parts = [pipe.replace(records=[190, 70, 3], shuffle=True), *pipe.split([0.5, 0.5])]
    draws = set(pipe)
    assert len({draw for _, draw in draws}) == TOTAL
    assert all(set(part) < draws for part in parts)


def test_a_state_is_for_its_own_subset(folders):
    choices = [
        None,
        [1, 2, 3],
        [1, 3, 2],
        slice(1, 4),
        slice(1, 5),
        slice(3, None, -1),
        slice(3, 0, -1),
    ]
    pipes = [pipe_over(folders["plain"], records=records) for records in choices]
    assert "records" not in opened(pipes[0].state_dict())["settings"]
    for saver, loader in itertools.permutations(pipes, 2):
        with pytest.raises(ValueError, match="saved for records="):
            loader.load_state_dict(saver.state_dict())


@pytest.mark.parametrize("line", range(5))
def test_stored_states_keep_their_order(tmp_path, line):
    test_stored.test_states(tmp_path, STORED_STATES.read_text().splitlines()[line])


def test_a_mix_of_other_subsets_refuses_a_state(folders):
    saver, loader = (
        up.mix([pipe_over(folders["plain"], records=records, batch_size=2)], [1], num_batches=3)
        for records in ([4, 5], None)
    )
    with pytest.raises(ValueError, match="saved for"):
        loader.load_state_dict(saver.state_dict())


def test_replace_keeps_a_position_only_for_the_same_subset(folders):
    pipe = pipe_over(folders["plain"], records=[5, 6, 7])
    next(items := iter(pipe))
    pipe.load_state_dict(pipe.state_dict())
    del items
    assert ids(pipe.replace(threads=1)) == [6, 7]
    assert ids(pipe.replace(records=[8, 9])) == [8, 9]
    assert ids(pipe.replace(records=None)) == list(range(TOTAL))


@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_millions_of_numbers_are_cheap(folders, kind):
    records = np.repeat(np.arange(TOTAL, dtype=np.int32), 25_000)
    tracemalloc.start()
    pipe = pipe_over(folders[kind], records=records, batch_size=100, shuffle=kind == "plain")
    assert len(next(iter(pipe))["id"]) == 100
    assert len(json.dumps(pipe.state_dict())) + len(repr(pipe.options)) < 1200
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (1.5 if kind == "plain" else 6) * records.nbytes


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("lengths", "sizes"),
    [
        ([0.9, 0.1], [180, 20]),
        ([1 / 3] * 3, [67, 67, 66]),
        ([0, 0.29, 0.71], [0, 58, 142]),
        ((1, 199), [1, 199]),
    ],
)
def test_split_gives_disjoint_parts_that_hold_everything(folders, kind, lengths, sizes):
    parts = pipe_over(folders[kind], kind).split(lengths)
    got = list(map(ids, parts))
    assert list(map(len, parts)) == list(map(len, got)) == sizes
    assert sorted(flat(got)) == list(range(TOTAL))
    assert got == list(map(sorted, got))


def test_a_split_depends_on_its_seed_alone_and_never_changes(folders):
    def held_out(seed=0, **options):
        part = pipe_over(folders["plain"], **options).split([195, 5], seed)[1]
        return list(part.options.records)

    assert (
        held_out()
        == held_out(shuffle=True, rank=1, world_size=2, batch_size=3)
        == [58, 94, 115, 122, 134]
    )
    assert held_out(1) != held_out()


@pytest.mark.parametrize("records", [slice(150, 50, -1), slice(50, 150), list(range(1, 200, 2))])
def test_a_subset_splits_again(folders, records):
    parts = pipe_over(folders["plain"], records=records).as_dataset().split([60, 40], seed=3)
    assert sorted(flat(map(ids, parts))) == sorted(meant(records))


@pytest.mark.parametrize(
    ("records", "error", "words"),
    [
        (5, TypeError, "a slice or a sequence"),
        ({1, 2}, TypeError, "a slice or a sequence"),
        ("12", TypeError, "a slice or a sequence"),
        ([1.0], TypeError, "a slice or a sequence"),
        ([[1], [2, 3]], TypeError, "a slice or a sequence"),
        ([True, False], TypeError, "flatnonzero"),
        (slice(0, 0.9), TypeError, "must be an integer"),
        (slice(0, 5, 0), ValueError, "can't be 0"),
        ([3, -1], ValueError, "holds -1"),
        (range(-1, 3), ValueError, "holds -1"),
        ([2**64 - 1], ValueError, "at most"),
        ([0, 200], ValueError, "number 200, and this data set has 200"),
        (range(201), ValueError, "number 200, and this data set has 200"),
    ],
)
def test_wrong_records_are_refused(folders, records, error, words):
    with pytest.raises(error, match=words):
        next(iter(pipe_over(folders["plain"], records=records)))


@pytest.mark.parametrize(
    "lengths", [[0.5, 0.4], [90, 10], [1.5, -0.5], [], [float("nan")], 0.9, ["a"]]
)
def test_wrong_lengths_are_refused(folders, lengths):
    with pytest.raises((TypeError, ValueError), match=r"add up to|split"):
        pipe_over(folders["plain"]).split(lengths)


def test_pipes_that_cant_choose_records_say_why(folders, tmp_path):
    paths = IterableWrapper(sorted(map(str, folders["plain"].iterdir())))
    for pipe, words in [
        (pipe_over(folders["plain"], index=False), "index=False"),
        (up.ExamplePipe(paths, ID), "shard=True"),
        (up.ParquetPipe(numbered(tmp_path, [3], "parquet")), "ParquetPipe"),
    ]:
        for call in (partial(pipe.replace, records=[0]), partial(pipe.split, [1.0]), pipe.as_map):
            with pytest.raises((TypeError, ValueError), match=words):
                call()
    assert ids(up.ExamplePipe(paths, ID, shard=True, records=[71])) == [71]


@pytest.mark.parametrize("listed", [[0, 1], [1, 3], [3, 2, 1, 0], []])
def test_an_idx_of_some_records_points_to_the_option(tmp_path, listed):
    path = write(tmp_path / "data", [bytes(10)] * 4)
    (idx := tmp_path / "data.idx").write_text("".join(f"{26 * n} 26\n" for n in listed))
    with pytest.raises(up.CorruptRecordError, match="records="):
        len(up.RecordPipe(path, index=[idx]))
    idx.write_text("0 30\n30 30\n")
    with pytest.raises(up.CorruptRecordError, match=r"leave index= out$"):
        len(up.RecordPipe(path, index=[idx]))
