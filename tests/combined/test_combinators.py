"""to_device, zip_cycle and mix."""

import collections
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
import torch
from data_sets import ID, batches, flat, ids, needs_cuda, numbered, plain, until_error, wait_until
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
    pipe, resumed = (build(*pipes(records=slice(1, 8))) for _ in range(2))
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


def test_a_state_that_to_device_has_run_ahead_of_gets_a_warning(pipes, recwarn):
    inner, _ = pipes()
    outer = up.to_device(inner, "cpu")
    for _ in outer:
        outer.state_dict()
        assert not recwarn
        with pytest.warns(UserWarning, match="would skip batches"):
            inner.state_dict()
    assert inner.state_dict()["epoch"] == 1 and not recwarn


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


def test_mix_warns_when_it_would_never_reach_a_pipes_end(pipes):
    mixed = up.mix(pipes(shuffle=False), [1, 1], num_batches=8)
    list(mixed)
    with pytest.warns(UserWarning, match="pipe 0 anew"):
        list(mixed)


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
