"""StatefulDataLoader, nodes and datapipe graphs, under whichever torchdata is on the path."""

import pickle
from itertools import islice

import pytest
from data_sets import ID, KINDS, ROOT, Wrapper, batches, flat, numbered, pipe_over, python
from torchdata.stateful_dataloader import StatefulDataLoader

import uringpipe as up

pytestmark = pytest.mark.torchdata

WORKERS = [{}, {"num_workers": 2}, {"num_workers": 3, "persistent_workers": True}]


def check_resumes(make_loader, cuts):
    """Saves at each cut of the second epoch, and after it."""
    loader = make_loader()
    first, second, states = batches(loader), [], []
    for item in loader:
        second += batches([item])
        states.append(pickle.dumps(loader.state_dict()))
    after, third = loader.state_dict(), batches(loader)
    assert first != second != third
    for cut in cuts:
        resumed = make_loader()
        resumed.load_state_dict(pickle.loads(states[cut]))
        rest = batches(resumed)
        assert rest == second[cut % len(second) + 1 :] and batches(resumed) == third
    resumed = make_loader()
    resumed.load_state_dict(after)
    assert batches(resumed) == third


@pytest.mark.parametrize("workers", WORKERS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_stateful_dataloader(tmp_path, kind, workers):
    folder = numbered(tmp_path, [30, 23], kind)

    def make_loader():
        pipe = pipe_over(folder, kind, batch_size=4, shuffle=True)
        return StatefulDataLoader(pipe.as_dataset(), batch_size=None, **workers)

    check_resumes(make_loader, (0, 6, -2, -1))


class StatefulWrapper(Wrapper):
    def state_dict(self):
        return self.pipe.state_dict()

    def load_state_dict(self, state):
        self.pipe.load_state_dict(state)


@pytest.mark.parametrize("workers", WORKERS, ids=str)
@pytest.mark.parametrize("wrap", ["generator", "mix"])
def test_within_other_data_sets(tmp_path, workers, wrap):
    folder = numbered(tmp_path, [30, 23])

    def make_loader():
        pipe = up.ExamplePipe(folder, ID, batch_size=4, shuffle=True)
        mixed = up.mix([pipe, pipe.replace(seed=1, batch_size=20)], [1, 1], num_batches=12)
        dataset = mixed.as_dataset() if wrap == "mix" else StatefulWrapper(pipe)
        return StatefulDataLoader(dataset, batch_size=None, **workers)

    check_resumes(make_loader, (0, 7))


def test_workers_in_different_laps_resume(tmp_path):
    def make_loader():
        pipe = up.ExamplePipe(tmp_path, ID, batch_size=4, shuffle=True)
        return StatefulDataLoader(StatefulWrapper(pipe, laps=10**9), batch_size=None, num_workers=2)

    numbered(tmp_path, [20])
    loader, resumed = make_loader(), make_loader()
    items = iter(loader)
    list(islice(items, 17))
    resumed.load_state_dict(loader.state_dict())
    assert batches(islice(resumed, 30)) == batches(islice(items, 30))


def test_nodes(tmp_path):
    nodes = pytest.importorskip("torchdata.nodes")
    pipe = up.ExamplePipe(numbered(tmp_path, [30, 23]), ID, batch_size=4, shuffle=True)
    check_resumes(lambda: nodes.Loader(nodes.IterableWrapper(pipe.replace())), (0, 6))


def test_the_parquet_graph():
    pytest.importorskip("torchdata.datapipes")
    assert python(ROOT / "examples/parquet_fsspec.py").stdout == "256 rows in 16 batches\n"


@pytest.mark.parametrize("workers", [2, 3])
def test_dataloader2_with_explicit_ranks(tmp_path, workers):
    module = pytest.importorskip("torchdata.dataloader2")
    shares = []
    for rank in range(2):
        pipe = up.ExamplePipe(numbered(tmp_path, [96]), ID, batch_size=10, rank=rank, world_size=2)
        service = module.MultiProcessingReadingService(workers)
        with module.DataLoader2(pipe, reading_service=service) as loader:
            shares.append(batches(loader))
        assert len(shares[-1]) == len(pipe)
    assert sorted(flat(flat(shares))) == list(range(96))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("wrap", [lambda pipe: pipe, lambda pipe: pipe.map(dict), Wrapper])
def test_a_loader_that_cant_see_the_state_needs_the_epoch(tmp_path, wrap, workers):
    def make(**options):
        pipe = up.ExamplePipe(numbered(tmp_path, [20]), ID, **{"shuffle": True} | options)
        return pipe, StatefulDataLoader(wrap(pipe), 2, num_workers=workers)

    def saved_in_second_epoch(loader):
        batches(loader)
        steps = iter(loader)
        next(steps)
        return pickle.loads(pickle.dumps(loader.state_dict())), batches(steps)

    state, rest = saved_in_second_epoch(make()[1])
    _, resumed = make()
    resumed.load_state_dict(state)
    with pytest.raises(ValueError, match=r"as_dataset.*set_epoch"):
        next(iter(resumed))
    pipe, resumed = make()
    pipe.set_epoch(1)
    resumed.load_state_dict(state)
    assert batches(resumed) == rest

    state, rest = saved_in_second_epoch(make(shuffle=False)[1])
    _, resumed = make(shuffle=False)
    resumed.load_state_dict(state)
    assert batches(resumed) == rest
