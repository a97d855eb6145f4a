"""to_device, zip_cycle and mix."""

import collections
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
import torch
from data_sets import (
    ID,
    Wrapper,
    batches,
    flat,
    ids,
    needs_cuda,
    numbered,
    plain,
    until_error,
    wait_until,
)
from torch.utils.data import DataLoader

import uringpipe as up


@pytest.fixture
def pipes(tmp_path):
    folders = [numbered(tmp_path / str(count), [count]) for count in (30, 8)]
    return lambda **options: [
        up.ExamplePipe(f, ID, **{"batch_size": 3, "shuffle": True} | options) for f in folders
    ]


BUILDS = {
    "zip_cycle": lambda a, b: up.zip_cycle(b, a),
    "mix": lambda a, b: up.mix([a, b], [1, 2], num_batches=14, seed=5),
    "to_device": lambda a, b: up.to_device(a, "cpu", prefetch=4),
    "nested": lambda a, b: up.to_device(up.zip_cycle(up.mix([a], [1], num_batches=7), b), "cpu"),
    "mapped": lambda a, b: up.zip_cycle(a.map(dict), up.to_device(b.map(dict), "cpu")),
    "loader": lambda a, b: up.to_device(DataLoader(a, batch_size=None), "cpu"),
}


@pytest.fixture(params=BUILDS)
def make(request, pipes):
    return lambda: BUILDS[request.param](*pipes())


def test_epochs_and_length(make):
    pipe = make()
    epochs = [plain(list(pipe)) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2] and len(pipe) == len(epochs[0]) and pipe.epoch == 3
    pipe.set_epoch(1)
    assert plain(list(pipe)) == epochs[1]
    broken = make()
    next(iter(broken))
    assert plain(list(broken)) == epochs[1]


def test_resume_at_every_step(make):
    pipe = make()
    list(pipe)
    states, steps = [json.dumps(pipe.state_dict())], []
    for item in pipe:
        steps.append(plain(item))
        states.append(json.dumps(pipe.state_dict()))
    after, later = pipe.state_dict(), plain(list(pipe))
    for done, state in enumerate(states):
        resumed = make()
        resumed.load_state_dict(json.loads(state))
        resumed.set_epoch(1)
        assert plain(list(resumed)) == steps[done:] and plain(list(resumed)) == later
    resumed.load_state_dict(after)
    assert plain(list(resumed)) == later


@pytest.mark.parametrize("build", BUILDS.values(), ids=BUILDS)
def test_a_state_for_other_pipes_is_refused(pipes, build):
    with pytest.raises(ValueError, match="state"):
        build(*pipes(seed=1)).load_state_dict(build(*pipes()).state_dict())


@pytest.mark.parametrize("build", BUILDS.values(), ids=BUILDS)
def test_subsets_resume_within_other_pipes(pipes, build):
    def subsets():
        first, second = pipes(records=slice(1, 8))
        return build(first, second.replace(seed=1))

    pipe, resumed = subsets(), subsets()
    steps = iter(pipe)
    next(steps)
    resumed.load_state_dict(state := pipe.state_dict())
    assert plain(list(resumed)) == plain(list(steps))
    with pytest.raises(ValueError, match="state"):
        build(*pipes()).load_state_dict(state)


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_change_nothing(pipes, persistent):
    alone, pipe = up.zip_cycle(*pipes()), up.zip_cycle(*pipes())
    loader = DataLoader(pipe, batch_size=None, num_workers=2, persistent_workers=persistent)
    for epoch in (None, None, 0, 5, None):
        for each in (alone, pipe) if epoch is not None else ():
            each.set_epoch(epoch)
        assert plain(list(loader)) == plain(list(alone))


@pytest.mark.parametrize("wrap", [up.zip_cycle, lambda pipe: up.to_device(pipe, "cpu")])
def test_dropping_an_old_iterator_leaves_the_pipes_new_pass_alone(pipes, wrap):
    pipe, _ = pipes()
    old = iter(wrap(pipe))
    next(old)
    new = iter(pipe)
    next(new)
    del old
    assert len(list(new)) == 9 and pipe.epoch == 2


@pytest.mark.parametrize("stop", [1, 4, 10])
def test_the_state_of_a_pipe_under_to_device_counts_what_the_loop_had(pipes, stop):
    expected, inner, resumed = batches(pipes()[0]), pipes()[0], pipes()[0]
    for step, _ in enumerate(up.to_device(inner, "cpu", prefetch=20), 1):
        assert wait_until(lambda: inner.stats().records == 30)
        during = inner.state_dict()
        if step == stop:
            break
    assert inner.state_dict() == during
    resumed.load_state_dict(during)
    assert batches(resumed) == expected[stop:]
    inner.set_epoch(5)
    assert inner.state_dict()["epoch"] == 5


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (lambda pipe: up.to_device(up.zip_cycle(pipe), "cpu"), "to_device"),
        (lambda pipe: up.to_device(DataLoader(pipe, 2), "cpu"), "to_device"),
        (lambda pipe: up.to_device(up.to_device(pipe, "cpu"), "cpu"), "to_device"),
        (lambda pipe: up.rebatch(pipe, 2), "rebatch"),
        (lambda pipe: up.rebatch(up.mix([pipe], [1], num_batches=20), 2), "rebatch"),
    ],
)
def test_a_deeper_pipe_has_no_state_of_its_own(pipes, wrap, name):
    inner, _ = pipes(batch_size=None)
    outer = wrap(inner)
    for _ in islice(outer, 2):
        outer.state_dict()
        with pytest.raises(RuntimeError, match=f"the pipe that {name} returned"):
            inner.state_dict()
    with pytest.raises(RuntimeError, match=name):
        inner.state_dict()
    next(iter(inner))
    assert inner.state_dict()


@pytest.mark.parametrize("shuffle", [True, "global"])
@pytest.mark.parametrize("wrap", [lambda p: p, lambda p: p.map(dict), lambda p: DataLoader(p, 2)])
def test_zip_cycle_refuses_pipes_that_shuffle_alike(tmp_path, shuffle, wrap):
    def zipped(seed):
        first, second = (up.ExamplePipe(numbered(tmp_path / n, [60]), ID) for n in "ab")
        first, second = first.replace(shuffle=shuffle), second.replace(shuffle=shuffle, seed=seed)
        return up.zip_cycle(wrap(first), [0], wrap(second))

    with pytest.raises(ValueError, match=r"Pipes 0 and 2 .* its own seed"):
        next(iter(zipped(0)))
    assert sum(ids([a]) == ids([b]) for a, _, b in zipped(1)) < 10


@pytest.mark.parametrize("build", [up.zip_cycle, lambda wrapper: up.to_device(wrapper, "cpu")])
def test_a_pipe_in_a_users_wrapper_resumes_in_its_epoch(pipes, build):
    pipe, resumed = (build(Wrapper(pipes()[0])) for _ in range(2))
    list(pipe)
    steps = iter(pipe)
    next(steps)
    resumed.load_state_dict(pipe.state_dict())
    assert plain(list(resumed)) == plain(list(steps))


def test_workers_that_are_ended_within_a_mix_keep_its_epochs(pipes):
    alone, pipe = (up.mix(pipes(), [1, 1], num_batches=40) for _ in range(2))
    loader = DataLoader(pipe, batch_size=None, num_workers=1)
    for _ in range(3):
        assert batches(islice(loader, 4)) == batches(islice(alone, 4))


def test_zip_cycle(pipes):
    long, short = zip(*up.zip_cycle(*pipes()), strict=True)
    own_long, own_short = pipes()
    assert ids(long) == ids(own_long)
    assert batches(short) == flat(batches(own_short) for _ in range(4))[:10]
    assert list(up.zip_cycle([1, 2], "abc", [None])) == [
        (1, "a", None),
        (2, "b", None),
        (1, "c", None),
    ]


def test_a_step_that_fails_isnt_counted(pipes):
    first, _ = pipes(shuffle=False)
    broken = up.zip_cycle(
        first, first.replace(collate=lambda records: 1 // (int(records[0]["id"]) - 6))
    )
    assert len(until_error(broken)[0]) == 2
    resumed = up.zip_cycle(first.replace(), first.replace())
    resumed.load_state_dict(broken.state_dict())
    assert batches(next(iter(resumed))) == [[6, 7, 8]] * 2


def test_what_a_subclass_adds_to_its_state_comes_back_to_it(tmp_path):
    class Noting(up.ExamplePipe):
        def state_dict(self):
            return {**super().state_dict(), "note": 7}

        def load_state_dict(self, state):
            self.note = state["note"]
            super().load_state_dict(state)

    pipe = Noting(numbered(tmp_path, [9]), ID, batch_size=3)
    zipped = up.zip_cycle(pipe)
    next(iter(zipped))
    zipped.load_state_dict(zipped.state_dict())
    assert batches(next(iter(zipped))) == [[3, 4, 5]] and pipe.note == 7


def test_mix_follows_its_weights_alike_on_all_ranks(pipes):
    counts = collections.Counter(up.mix(["a", "b", "c"], [3, 0, 1], num_batches=2000))
    assert set(counts) == {"a", "c"} and 1430 < counts["a"] < 1570

    def choices(rank):
        first, second = pipes(rank=rank, world_size=2)
        return [
            isinstance(b, list)
            for b in up.mix([first, second.replace(collate=list)], [1, 1], num_batches=30)
        ]

    assert choices(0) == choices(1) and 5 < sum(choices(0)) < 25


def test_ranks_of_unequal_length_keep_the_same_epochs(tmp_path):
    folder = numbered(tmp_path, [21])
    ranks = [up.ExamplePipe(folder, ID, shuffle=True, rank=rank, world_size=2) for rank in range(2)]
    mixes = [up.mix([pipe], [1], num_batches=11) for pipe in ranks]
    for _ in range(2):
        assert len(set(flat(ids(mixed)[:10] for mixed in mixes))) == 20


def test_mix_refuses_to_repeat_the_beginning_of_a_pipe(pipes):
    mixed = up.mix(pipes(shuffle=False), [1, 1], num_batches=8)
    first = batches(mixed)
    with pytest.raises(ValueError, match=r"pipe 0 anew.*shuffle=True"):
        next(iter(mixed))
    mixed.set_epoch(0)
    assert batches(mixed) == first


def test_bad_arguments(pipes):
    first, second = pipes()
    empty = second.replace(batch_size=9, drop_last=True)
    for weights in ([1], [1, -1], [0, 0], [1, float("nan")]):
        with pytest.raises(ValueError, match="weights"):
            up.mix([first, second], weights, num_batches=1)
    for call in (
        up.zip_cycle,
        lambda: up.zip_cycle(first, empty),
        lambda: up.mix([empty], [1], num_batches=1),
    ):
        with pytest.raises(ValueError, match="pipe"):
            call()
    with pytest.raises(ValueError, match="empty"):
        list(up.zip_cycle(first, iter(())))
    with pytest.raises(ValueError, match="prefetch"):
        up.to_device(first, "cpu", 0)


Pair = collections.namedtuple("Pair", "x y")


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_cuda)])
def test_to_device_walks_a_batch(device):
    column, one = up.BytesColumn([b"a"]), torch.ones(2)
    batch = {
        "a": [one, (one, "s")],
        "p": Pair(one, b"b"),
        "r": up.Ragged(one, torch.tensor([0, 2])),
        "c": column,
    }
    (moved,) = up.to_device([batch], device)
    tensors = [moved["a"][0], moved["a"][1][0], moved["p"].x, moved["r"].values, moved["r"].offsets]
    assert {tensor.device.type for tensor in tensors} == {device}
    assert (
        (moved["a"][1][1], moved["p"].y) == ("s", b"b")
        and moved["c"] is column
        and batch["a"][0] is one
    )


def test_to_device_prefetches_and_keeps_errors_in_order():
    made = []

    def source():
        for number in range(9):
            made.append(number)
            yield number
        raise KeyError("upstream")

    iterator = iter(up.to_device(source(), "cpu", prefetch=3))
    assert list(islice(iterator, 2)) == [0, 1]
    assert wait_until(lambda: len(made) == 5) and not wait_until(lambda: len(made) > 5, 0.1)
    rest, error = until_error(iterator)
    assert rest == list(range(2, 9)) and isinstance(error, KeyError)


def test_to_devices_thread_alone_has_one_torch_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(before)  # a loader that pins memory leaves new threads with one
    assert list(up.to_device((torch.get_num_threads() for _ in range(2)), "cpu")) == [1, 1]
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == before


@pytest.mark.parametrize("where", ["transform", "batch_transform", "Batched"])
def test_a_users_code_has_one_torch_thread_and_other_threads_keep_theirs(where, tmp_path):
    with up.RecordWriter(tmp_path / "a.tfrecord") as writer:
        for number in range(8):
            writer.write({"x": number})
    source = up.ExamplePipe(tmp_path / "a.tfrecord", {"x": up.FixedLenFeature((), torch.int64)})
    inside, outside = set(), set()

    def note(value):
        inside.add(torch.get_num_threads())
        with ThreadPoolExecutor(1) as new:
            outside.add(new.submit(torch.get_num_threads).result())
        return value

    options = {"expand": up.Batched(note)} if where == "Batched" else {where: note}
    before, set_threads = torch.get_num_threads(), torch.set_num_threads
    set_threads(3)
    try:
        outside.update(torch.get_num_threads() for _ in up.rebatch(source, 2, **options))
        assert (inside, outside) == ({1}, {3})
    finally:
        set_threads(before)
