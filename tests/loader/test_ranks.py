"""How a pipe finds its rank, and what keeps the ranks together."""

from itertools import islice

import oracle
import pytest
from data_sets import (
    ID,
    ROOT,
    Wrapper,
    first_error,
    flat,
    ids,
    numbered,
    on_two_ranks,
    plain,
    write,
)
from torch.utils.data import DataLoader

import uringpipe as up


@pytest.fixture
def launch(monkeypatch):
    def launch(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return launch


@pytest.mark.parametrize(
    "wrap",
    [
        lambda pipe: pipe,
        lambda pipe: DataLoader(pipe, None),
        lambda pipe: DataLoader(pipe, None, num_workers=2),
        lambda pipe: DataLoader(Wrapper(pipe), None, num_workers=2),
    ],
)
def test_a_launched_rank_needs_no_group(tmp_path, launch, wrap):
    shares = []
    for rank in range(3):
        launch(WORLD_SIZE=3, RANK=rank)
        pipe = up.ExamplePipe(numbered(tmp_path, [30]), ID, batch_size=5, shuffle=True)
        shares.append(ids(wrap(pipe)))
        assert len(pipe) == 2 and len(shares[-1]) == 10
        assert len(pipe.replace(rank=0, world_size=1)) == len(pipe.replace(shard=False)) == 6
    assert sorted(flat(shares)) == list(range(30))


def test_a_launcher_that_names_no_rank(tmp_path, launch):
    pipe = up.ExamplePipe(numbered(tmp_path, [6]), ID)
    launch(WORLD_SIZE=2)
    with pytest.raises(ValueError, match="init_process_group"):
        next(iter(pipe))
    assert ids(pipe.replace(rank=1, world_size=2)) == [3, 4, 5]
    launch(LOCAL_RANK=1, NODE_RANK=0)  # as Lightning starts a script again
    assert len(ids(pipe)) == 6


def test_ranks_that_share_a_model_get_the_same_batches(tmp_path):
    output = on_two_ranks(ROOT / "tests/jobs/parallel_job.py", numbered(tmp_path, [7, 5]))
    assert output.count("refused") == 2


@pytest.mark.parametrize(("size", "workers"), [(1, 0), (6, 0), (6, 2)])
@pytest.mark.parametrize("wrap", [lambda pipe: pipe, lambda pipe: up.to_device(pipe, "cpu")])
def test_a_loader_that_would_leave_a_rank_waiting_is_refused(tmp_path, size, workers, wrap):
    def loader(rank, **options):
        pipe = up.ExamplePipe(numbered(tmp_path, [25]), ID, rank=rank, world_size=2, **options)
        return DataLoader(wrap(pipe), size, num_workers=workers)

    def steps(**options):
        return {sum(1 for _ in loader(rank, **options)) for rank in range(2)}

    for rank in range(2):
        assert "drop_last=True" in first_error(loader(rank))
    assert len(steps(drop_last=True)) == 1 and len(steps(even_batches=False)) == 2


@pytest.mark.filterwarnings("ignore:Skipped", "ignore:With on_error")
@pytest.mark.parametrize("shuffle", [False, True])
def test_any_ranks_state_restores_ranks_that_skipped_records(tmp_path, shuffle):
    bad = (0, 3, 4, 21, 30)
    payloads = [b"\xff" if id in bad else oracle.example({"id": [id]}) for id in range(40)]
    options = {"on_error": "skip", "shuffle": shuffle}
    pipe = up.ExamplePipe(write(tmp_path / "a", payloads), ID, **options)

    def job(state, steps, world_size=2, exact=True):
        ranks = [pipe.replace(rank=rank, world_size=world_size) for rank in range(world_size)]
        for each in ranks if state else ():
            each.load_state_dict(state, exact=exact)
        return [ids(islice(each, steps)) for each in ranks], [each.state_dict() for each in ranks]

    whole, _ = job(None, None)
    first, states = job(None, 7)
    second, later = job(states[0], 5)
    third, _ = job(later[1], None, exact=False)
    assert [a + b + c for a, b, c in zip(first, second, third, strict=True)] == whole
    with pytest.raises(ValueError, match="exact=False"):
        job(states[0], None, world_size=3)
    with pytest.warns(UserWarning, match="may repeat"):
        job(states[0], 1, world_size=3, exact=False)


@pytest.mark.filterwarnings("ignore:Skipped", "ignore:With on_error")
@pytest.mark.parametrize("options", [{}, {"index": False}, {"on_error": "skip"}], ids=str)
@pytest.mark.parametrize(
    "combine",
    [
        lambda short, long: up.mix([short, long], [3, 1], num_batches=30),
        lambda short, long: up.zip_cycle(short, long),
    ],
)
def test_any_ranks_state_restores_ranks_that_cycle_at_different_steps(tmp_path, combine, options):
    short, long = numbered(tmp_path / "short", [4, 3]), numbered(tmp_path / "long", [60])

    def job(state, steps):
        seen, states = [], []
        for rank in range(2):
            shared = {"rank": rank, "world_size": 2, "shuffle": True}
            pipe = combine(
                up.ExamplePipe(short, ID, **shared, **options), up.ExamplePipe(long, ID, **shared)
            )
            if state:
                pipe.load_state_dict(state)
            seen.append(plain(list(islice(pipe, steps))))
            states.append(pipe.state_dict())
        return seen, states

    whole, _ = job(None, None)
    for steps in (4, 12):
        first, states = job(None, steps)
        second, states = job(states[0], 5)
        third, _ = job(states[1], None)
        assert [a + b + c for a, b, c in zip(first, second, third, strict=True)] == whole
