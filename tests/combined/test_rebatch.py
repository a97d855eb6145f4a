"""rebatch in one process: order, epochs, ranks, states and errors."""

import collections
import gc
import os
import pickle
import threading
import traceback
from itertools import islice

import pytest
from data_sets import (
    ID,
    KINDS,
    flat,
    flip,
    ids,
    numbered,
    opened,
    pipe_over,
    plain,
    until_error,
    wait_until,
)
from pictures import encode, picture
from stream_sets import (
    TOKENS,
    check_every_resume,
    explode,
    jitter,
    passes,
    stored,
    varied,
    write_documents,
)
from torch.utils.data.datapipes.iter import IterableWrapper

import uringpipe as up


@pytest.fixture
def source(tmp_path):
    write_documents(tmp_path / "a", varied(23))
    write_documents(tmp_path / "b", varied(5, seed=1), first=1)
    return lambda name="a", **options: up.ExamplePipe(
        tmp_path / name, TOKENS, **{"shuffle": True} | options
    )


def mixed(source, num_batches=None, **options):
    pipes = [source("a", **options), source("b", **options)]
    return up.mix(pipes, [2, 1], num_batches=num_batches, seed=3, by="records")


SOURCES = {
    "pipe": lambda source, **options: source(**options),
    "endless mix": mixed,
    "short mix": lambda source, **options: mixed(source, 17, **options),
}
EXPANDS = {
    "none": None,
    "function": explode,
    "windows": up.Windows(3, field="ids", stride=2, pad=True),
    "split": up.Pack(7, "ids", eos=2),
    "whole": up.Pack(12, "ids", eos=2, split=False),
}
CASES = [
    *(("pipe", expand) for expand in EXPANDS),
    *(("one epoch", expand) for expand in ("windows", "split", "whole")),
    ("endless mix", "function"),
    ("endless mix", "split"),
    ("short mix", "whole"),
]


@pytest.mark.parametrize("kind", KINDS)
def test_without_expand_it_batches_the_records(tmp_path, kind, backend):
    pipe = pipe_over(numbered(tmp_path, [300, 23], kind), kind, shuffle=True)
    batches, batching = up.rebatch(pipe, 50), pipe.replace(batch_size=50)
    assert passes(batches, 2) == passes(batching, 2)
    assert (batches.epoch, pipe.epoch, pipe.stats().records) == (2, 0, 323)


def test_values_that_vary_are_ragged(source):
    for batch_size in (1, 4):
        batches = list(up.rebatch(source(), batch_size))
        assert all(isinstance(batch["ids"], up.Ragged) for batch in batches)
        assert plain(batches) == plain(list(source(batch_size=batch_size)))
    long = [record for record in source() if len(record["ids"]) > 4]
    (batch,) = up.rebatch(source(), 99, lambda record: [record] * (len(record["ids"]) > 4))
    assert plain(batch["ids"]) == [record["ids"].tolist() for record in long]
    (cut,) = up.rebatch(source(), 99, lambda r: [{"ids": r["ids"][:5]}] * (len(r["ids"]) > 4))
    assert cut["ids"].shape == (len(long), 5)


def test_records_without_features_are_listed_and_values_of_other_shapes_raise(source, tmp_path):
    pipe = up.ExamplePipe(tmp_path / "a")
    assert passes(up.rebatch(pipe, 4), 1) == passes(pipe.replace(batch_size=4), 1)
    with pytest.raises(ValueError, match=r"'new' can't be stacked.*collate=list"):
        list(up.rebatch(source(), 9, lambda record: [{"new": record["ids"][None]}]))


def test_passes_go_on_through_the_sources_epochs(source):
    pipe = source()
    expected = [10 * n + i for _ in range(4) for n in ids(pipe) for i in range(n % 4)]
    batches = up.rebatch(pipe, 4, explode, num_batches=7)
    seen = passes(batches, 4)
    assert len(batches) == 7 and {len(each) for each in seen} == {7}
    assert flat(batch["id"] for batch in flat(seen)) == expected[: 4 * 7 * 4]
    batches.set_epoch(1)
    next(iter(batches))
    assert passes(batches, 1) == [seen[2]]


def test_shuffle_mixes_a_window_at_a_time(source):
    def items(**options):
        pipe = up.rebatch(source(shuffle=False), 3, explode, num_batches=22, **options)
        return ids(pipe)

    ordered, shuffled = items(), items(shuffle=10)
    assert ordered[:33] == ordered[33:] and shuffled[:33] != shuffled[33:]
    for start, stop in ((0, 10), (10, 20), (20, 30), (30, 33), (33, 43)):
        assert sorted(shuffled[start:stop]) == ordered[start:stop]
    assert ordered != shuffled != items(shuffle=10, seed=1)


def test_draws_differ_by_record_item_epoch_and_seed(source):
    def draws(seed):
        pipe = up.rebatch(source(shuffle=False), 99, explode, transform=jitter, seed=seed)
        return [batch[name] for (batch,) in passes(pipe, 2) for name in ("draw", "jitter")]

    found = draws(0) + draws(1)
    assert draws(0) == found[:4] and len(set(map(tuple, found))) == 8
    assert all(len(set(each)) > 28 for each in found)


@pytest.mark.parametrize(("kind", "expand"), [c for c in CASES if c[0] != "one epoch"])
def test_speed_options_change_nothing(source, kind, expand, backend):
    def run(**options):
        pipe = SOURCES[kind](source, **options)
        more = {"shuffle": 5, "transform": jitter, "num_batches": 12}
        return passes(up.rebatch(pipe, 3, EXPANDS[expand], **more), 2)

    assert run(threads=1) == run(threads=3, channel_bytes=1, queue_depth=1)


@pytest.mark.parametrize("options", [{}, {"shuffle": 8, "transform": jitter}], ids=["", "shuffled"])
@pytest.mark.parametrize(("kind", "expand"), CASES)
def test_resume_from_every_step(source, kind, expand, options):
    def make():
        if kind == "one epoch":
            return up.rebatch(source(), 4, EXPANDS[expand], **options)
        return up.rebatch(SOURCES[kind](source), 4, EXPANDS[expand], num_batches=7, **options)

    check_every_resume(make)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_resume_over_other_kinds_of_files(tmp_path, kind):
    pipe = pipe_over(numbered(tmp_path, [9, 8], kind), kind, shuffle=True)
    check_every_resume(lambda: up.rebatch(pipe, 3, lambda r: [r, r], shuffle=4, num_batches=8))


@pytest.mark.parametrize(
    "wrap",
    [lambda rows: up.to_device(rows, "cpu", prefetch=3), up.zip_cycle],
    ids=["device", "zip"],
)
def test_under_other_pipes(source, wrap):
    def make():
        return up.rebatch(mixed(source), 2, EXPANDS["split"], num_batches=5)

    check_every_resume(lambda: wrap(make()))
    assert flat(flat(map(as_list, each)) for each in passes(wrap(make()), 3)) == flat(
        passes(make(), 3)
    )


def as_list(batch):
    return batch if isinstance(batch, list) else [batch]


def test_its_own_state_redoes_one_window_and_another_ranks_replays(tmp_path):
    calls = []

    def make(rank):
        pipe = up.ExamplePipe(tmp_path, ID, shuffle=True, rank=rank, world_size=2)
        return up.rebatch(pipe, 4, lambda r: calls.append(r) or [r], shuffle=10, num_batches=30)

    numbered(tmp_path, [101])
    first, second = make(0), make(1)
    expected = passes(second, 4)[3][8:]
    passes(first, 3)
    between = stored(first)
    list(islice(first, 8))
    for rank, state, most in ((0, stored(first), 20), (0, between, 20), (1, stored(first), 410)):
        resumed = make(rank)
        resumed.load_state_dict(state)
        calls.clear()
        batches = iter(resumed)
        batch = next(batches)
        assert most - 20 < len(calls) <= most
    assert plain([batch, *batches]) == expected


def test_a_long_replay_says_what_it_is_doing(source, monkeypatch):
    monkeypatch.setattr("uringpipe.streams.batcher._PATIENCE_S", -1)
    pipe = up.rebatch(source(), 2, num_batches=5)
    pipe.set_epoch(3)
    with pytest.warns(UserWarning, match=r"read past \d+ more items") as caught:
        assert len(list(pipe)) == 5
    assert len(caught) == 1


def test_subsets_and_dropped_records(source):
    chosen = source(records=[5, 3, 3, 9, 1], shuffle=False)
    assert ids(up.rebatch(chosen, 4, num_batches=2)) == [5, 3, 3, 9, 1, 5, 3, 3]
    last = source(shuffle=False, drop_last=True, rank=3, world_size=4)
    assert ids(up.rebatch(last, 4, num_batches=2)) == [15, 16, 17, 18, 19, 15, 16, 17]


def test_ranks_have_equal_counts_and_other_records(tmp_path):
    def odd_low(record):
        return [record] * int(record["id"] % 2 and record["id"] < 60)

    def shares(**options):
        return [
            up.ExamplePipe(numbered(tmp_path, [80]), ID, rank=rank, world_size=2, **options)
            for rank in range(2)
        ]

    first, second = (ids(up.rebatch(pipe, 2, odd_low, num_batches=10)) for pipe in shares())
    assert first == [*range(1, 40, 2)] and second == [*range(41, 60, 2)] * 2
    for pipe in shares():
        with pytest.raises(ValueError, match="Pass num_batches"):
            next(iter(up.rebatch(pipe, 2, odd_low)))
    uneven = [len(list(up.rebatch(pipe, 2, odd_low))) for pipe in shares(even_batches=False)]
    assert uneven == [10, 5]


def test_every_rank_raises_if_one_would_have_no_record(source):
    for rank in range(6):
        with pytest.raises(ValueError, match="fewer records than the 6 ranks"):
            next(iter(up.rebatch(source("b", rank=rank, world_size=6), 1, num_batches=1)))


@pytest.mark.parametrize("num_batches", [None, 17])
def test_a_mix_gives_its_own_records_in_mixed_batches(source, num_batches):
    direct = mixed(source, num_batches)
    expected = flat(ids(islice(direct, 1200)) for _ in range(1 if num_batches is None else 9))
    found = ids(up.rebatch(mixed(source, num_batches), 3, num_batches=len(expected) // 3))
    assert found == expected
    assert 0.29 < collections.Counter(number // 1000 for number in found)[1] / len(found) < 0.39


def test_an_endless_mix(source):
    def make():
        return up.mix([source(batch_size=4), source("b", batch_size=2)], [1, 1], num_batches=None)

    endless, resumed = make(), make()
    finite = up.mix([source(batch_size=4), source("b", batch_size=2)], [1, 1], num_batches=40)
    steps = iter(endless)
    first = list(islice(steps, 25))
    resumed.load_state_dict(stored(endless))
    assert plain(first + list(islice(resumed, 15))) == plain(list(finite))
    with pytest.raises(TypeError, match="endless"):
        len(endless)


@pytest.mark.parametrize("num_batches", [None, 3])
@pytest.mark.parametrize("kind", SOURCES)
def test_rejecting_a_whole_epoch_raises(source, kind, num_batches):
    for expand in (lambda record: [], up.Windows(99)):
        with pytest.raises(ValueError, match="whole epoch"):
            list(up.rebatch(SOURCES[kind](source), 2, expand, num_batches=num_batches))


def test_one_pipe_of_a_mix_may_be_rejected(source):
    kept = ids(up.rebatch(mixed(source), 9, lambda r: [r] * int(r["id"] == 7), num_batches=1))
    assert kept == [7] * 9


def test_an_empty_source(tmp_path):
    pipe = up.ExamplePipe(numbered(tmp_path, [0]), ID)
    assert not list(up.rebatch(pipe, 2))
    with pytest.raises(ValueError, match="no item"):
        list(up.rebatch(pipe, 2, num_batches=1))


@pytest.mark.parametrize("where", ["expand", "transform"])
def test_an_exception_names_its_record_and_loses_nothing(source, where):
    def make(bad):
        def check(record):
            if record["id"] == bad:
                raise KeyError("mine")
            return [record] if where == "expand" else record

        return up.rebatch(source(shuffle=False), 4, **{where: check}, num_batches=7)

    broken, resumed = make(13), make(None)
    steps = iter(broken)
    before, error = until_error(steps)
    assert ids(before) == [*range(12)] and isinstance(error, KeyError)
    assert f"{os.sep}a: record 13 at" in error.__notes__[0] and until_error(steps)[1] is error
    resumed.load_state_dict(stored(broken))
    assert ids(resumed) == [*range(12, 23), *range(5)]


@pytest.mark.parametrize("wrong", [None, {"id": 1}, b"ab", 3])
def test_expand_must_return_items(source, wrong):
    with pytest.raises(TypeError, match="iterable"):
        list(up.rebatch(source(), 2, lambda record: wrong))


def test_a_generator_may_give_any_number_of_items(source):
    def make():
        return up.rebatch(source(), 150, lambda r: range(10**12), num_batches=3)

    check_every_resume(make)
    assert flat(flat(passes(make(), 2))) == [*range(900)]


@pytest.mark.filterwarnings("ignore:Skipped")
def test_damage_raises_in_its_place_or_is_skipped(tmp_path):
    path = numbered(tmp_path, [20]) / "part-00000"
    flip(path, path.stat().st_size // 2 + 20)
    skipping = up.ExamplePipe(path, ID, on_error="skip")
    sound, broken = ids(skipping), up.rebatch(up.ExamplePipe(path, ID), 3)
    before, error = until_error(broken)
    resumed = up.rebatch(skipping, 3)
    resumed.load_state_dict(stored(broken))
    assert isinstance(error, up.CorruptRecordError) and len(before) == 3
    assert ids(before) + ids(resumed) == sound and len(sound) == 19
    check_every_resume(lambda: up.rebatch(skipping, 2, num_batches=12))


def test_states_for_other_settings_and_damaged_ones_are_refused(source):
    def make(pipe=None, **changes):
        usual = {"batch_size": 2, "expand": up.Pack(7, "ids"), "num_batches": 5}
        return up.rebatch(pipe or source(), **usual | changes)

    pipe = make()
    next(iter(pipe))
    state = stored(pipe)
    others = [make(source(seed=1)), make(source("b")), make(source(rank=0, world_size=2))]
    others += [make(expand=other) for other in (None, explode, up.Pack(7, "ids", eos=1))]
    others += [make(**{name: 3}) for name in ("batch_size", "shuffle", "num_batches", "seed")]
    for other in (*others, make(mixed(source))):
        with pytest.raises(ValueError, match="saved for"):
            other.load_state_dict(state)
    state = opened(state)
    changes = [{"position": each} for each in (3, {}, {"steps": 6, "worker": None})]
    changes += [{"bookmark": state["bookmark"] | {name: []}} for name in state["bookmark"]]
    for change in changes:
        with pytest.raises(ValueError, match="damaged"):
            make().load_state_dict(state | change)


def test_a_pickled_copy_goes_on_alike(source):
    pipe = up.rebatch(mixed(source), 2, up.Pack(7, "ids"), num_batches=4)
    list(pipe)
    assert passes(pickle.loads(pickle.dumps(pipe)), 2) == passes(pipe, 2)


def test_bad_arguments(source, tmp_path):
    streamed = up.ExamplePipe(IterableWrapper([str(tmp_path / "a")]), ID)
    for pipe in ([1, 2], source().map(dict), streamed, up.mix([[1]], [1], num_batches=None)):
        with pytest.raises(TypeError, match="rebatch"):
            up.rebatch(pipe, 2)
    with pytest.raises(ValueError, match="single records"):
        up.rebatch(source(batch_size=2), 2)
    wrong = {"batch_size": 0, "expand": 1, "shuffle": True, "transform": 1, "num_batches": -1}
    for name, value in wrong.items():
        with pytest.raises((TypeError, ValueError), match=name):
            up.rebatch(source(), **{"batch_size": 2, name: value})
    with pytest.raises(TypeError, match="num_batches"):
        len(up.rebatch(source(), 2))


@pytest.mark.parametrize("transform", [None, jitter])
def test_a_break_leaves_no_thread_or_descriptor(source, transform, backend):
    def held():
        return threading.active_count(), *(
            len(os.listdir(f"/proc/self/{n}")) for n in ("task", "fd")
        )

    pipe = up.rebatch(mixed(source), 2, explode, transform=transform, num_batches=10**9)
    gc.collect()
    before = held()
    for step, _ in enumerate(pipe):
        if step == 30:
            assert held() > before
            break
    assert wait_until(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


def test_a_source_that_decodes_images(tmp_path):
    with up.RecordWriter(tmp_path / "a") as writer:
        for _ in range(9):
            writer.write({"image": encode(picture())})
    features = {"image": up.ImageFeature((8, 8), crop="random_resized", flip=True)}
    pipe = up.ExamplePipe(tmp_path / "a", features, shuffle=True)
    assert passes(up.rebatch(pipe, 4), 2) == passes(pipe.replace(batch_size=4), 2)
    check_every_resume(lambda: up.rebatch(pipe, 4, shuffle=3, num_batches=4))


def test_records_that_are_expanded_together_keep_their_places_draws_and_names(source):
    """A window of 64 takes the items of a few records at a time."""
    check_every_resume(
        lambda: up.rebatch(mixed(source), 16, explode, shuffle=64, transform=jitter, num_batches=9)
    )
    check_every_resume(lambda: up.rebatch(source(), 16, explode, shuffle=64, num_batches=9))

    def error_with(shuffle):
        def refuse(item):
            return 1 / 0 if item["id"] == 61 else item

        pipe = up.rebatch(source(shuffle=False), 4, explode, shuffle=shuffle, transform=refuse)
        return "".join(traceback.format_exception_only(until_error(pipe)[1]))

    assert "record 6" in error_with(0) == error_with(64)
