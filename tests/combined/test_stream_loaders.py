"""rebatch in DataLoader workers, and in other frameworks' loops."""

import pickle
from itertools import islice

import pytest
from data_sets import ID, flat, ids, numbered, plain, until_error
from stream_sets import TOKENS, explode, jitter, passes, stored, varied, write_documents
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import uringpipe as up


@pytest.fixture
def source(tmp_path):
    write_documents(tmp_path / "a", varied(40))
    write_documents(tmp_path / "b", varied(7, seed=1), first=1)
    return lambda name="a", **options: up.ExamplePipe(tmp_path / name, TOKENS, **options)


def loaded(pipe, workers=2, **options):
    return DataLoader(pipe, batch_size=None, num_workers=workers, **options)


def failure_in_workers(pipe):
    """The workers are ended here, as a loader that the collector ends waits for each."""
    steps = iter(loaded(pipe))
    _, error = until_error(steps)
    steps._shutdown_workers()
    assert isinstance(error, ValueError)
    return str(error)


def test_workers_divide_an_epoch(source):
    pipe = up.rebatch(source(shuffle=True), 4, explode, shuffle=5, transform=jitter)
    expected = sorted(ids(pipe))
    first, second = ids(loaded(pipe)), ids(loaded(pipe.as_dataset(), 3))
    assert sorted(first) == sorted(second) == expected and first != second and pipe.epoch == 3


@pytest.mark.parametrize("persistent", [False, True])
def test_later_workers_go_on_without_reading_anything_again(source, tmp_path, persistent):
    def logged(record):
        with open(tmp_path / "log", "a") as log:
            log.write(".")
        return [record]

    pipe = up.rebatch(source(), 2, logged, num_batches=5)
    loader = loaded(pipe, persistent_workers=persistent)
    found = flat(ids(loader) for _ in range(6))
    halves = [[*range(20)] * 2, [*range(20, 40)] * 2]
    assert found == flat(half[at : at + 2] for at in range(0, 30, 2) for half in halves)
    assert len(loader) == 5 and (tmp_path / "log").stat().st_size <= len(found) + 2 * 6
    pipe.set_epoch(3)
    assert ids(loader) == found[30:40]


def test_one_worker_changes_nothing_and_a_mix_runs_in_the_first(source):
    def make():
        return up.rebatch(source(shuffle=True), 2, up.Pack(8, "ids"), num_batches=3)

    expected = passes(make(), 2)
    assert passes(loaded(make(), 1), 2) == expected
    assert passes(loaded(up.mix([make()], [1], num_batches=3)), 2) == expected


def test_spawned_workers(source):
    def make():
        return up.rebatch(source(shuffle=True), 2, up.Pack(8, "ids"), num_batches=3)

    spawned = loaded(make(), multiprocessing_context="spawn", persistent_workers=True)
    assert passes(spawned, 2) == passes(loaded(make()), 2)


@pytest.mark.torchdata
@pytest.mark.parametrize(
    ("num_batches", "workers"),
    [
        (5, {}),
        (5, {"num_workers": 2}),
        (5, {"num_workers": 3, "persistent_workers": True}),
        (None, {"num_workers": 2}),
    ],
    ids=str,
)
def test_stateful_dataloader(source, num_batches, workers):
    def make():
        pipes = [source(shuffle=True), source("b", shuffle=True)]
        mixed = up.mix(pipes, [1, 1], num_batches=None if num_batches else 30)
        pack = up.Pack(16, "ids", eos=2)
        pipe = up.rebatch(mixed, 2, pack, shuffle=3, num_batches=num_batches)
        return StatefulDataLoader(pipe.as_dataset(), batch_size=None, **workers)

    loader, second, states = make(), [], []
    list(loader)
    for batch in loader:
        second.append(plain(batch))
        states.append(pickle.dumps(loader.state_dict()))
    after, third = loader.state_dict(), plain(list(loader))
    for done, state in list(enumerate(states, 1))[:: 2 if workers else 1]:
        resumed = make()
        resumed.load_state_dict(pickle.loads(state))
        assert passes(resumed, 2) == [second[done:], third]
    resumed = make()
    resumed.load_state_dict(after)
    assert passes(resumed, 1) == [third]


def test_what_workers_would_get_wrong_is_refused(source):
    pipe = up.rebatch(source(), 2, num_batches=3)
    list(pipe)
    between = stored(pipe)
    next(iter(pipe))
    for state in (between, stored(pipe)):
        pipe.load_state_dict(state)
        assert "num_workers=0 or 1, not 2" in failure_in_workers(pipe)
    assert "shard=False" in failure_in_workers(up.rebatch(source(shard=False), 2))
    assert "fewer records than the 8" in failure_in_workers(
        up.rebatch(source("b", rank=0, world_size=4), 2, num_batches=4)
    )


def test_only_all_workers_together_reject_an_epoch(source):
    assert ids(loaded(up.rebatch(source(), 2, lambda r: [r] * int(r["id"] == 3)))) == [3]
    assert "whole epoch" in failure_in_workers(up.rebatch(source(), 2, lambda record: []))


LIGHTNING = {
    "dataset": lambda pipe: pipe.as_dataset(),
    "workers": loaded,
    "stateful": lambda pipe: StatefulDataLoader(pipe.as_dataset(), None, num_workers=2),
}


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("name", "num_batches"), [*((name, 3) for name in LIGHTNING), ("dataset", None)]
)
def test_lightning_restores_every_checkpoint(tmp_path, name, num_batches):
    from jobs.lightning_job import check_restores

    def make_loader(pipe):
        records = pipe.replace(batch_size=None)
        return LIGHTNING[name](up.rebatch(records, 4, explode, shuffle=3, num_batches=num_batches))

    seen = check_restores(numbered(tmp_path / "data", [7, 3]), tmp_path, make_loader)
    assert seen[:3] != seen[3:6]


def test_accelerate_reads_ahead_and_skips(tmp_path):
    from accelerate import Accelerator, skip_first_batches

    def make():
        pipe = up.ExamplePipe(numbered(tmp_path, [10]), ID, shuffle=True)
        rows = up.rebatch(pipe, 2, explode, shuffle=3, num_batches=5)
        return rows, Accelerator(cpu=True).prepare(DataLoader(rows.as_dataset(), batch_size=1))

    expected = passes(make()[1], 3)
    (pipe, loader), (resumed, resumed_loader) = make(), make()
    list(loader)
    steps = iter(loader)
    list(islice(steps, 2))
    resumed.load_state_dict(stored(pipe))
    assert passes(resumed_loader, 2) == [expected[1][2:], expected[2]]
    _, loader = make()
    loader.set_epoch(1)
    assert plain(list(skip_first_batches(loader, 2))) == expected[1][2:]
