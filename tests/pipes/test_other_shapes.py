"""An epoch goes on with another number of ranks, another batch size, or other workers."""

import json
import os
import random
import re
import warnings
from collections import Counter
from itertools import islice

import pytest
import torch
from data_sets import ID, ROOT, batches, flat, ids, numbered, pipe_over, python
from tfds_folders import prepare, tensor
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import uringpipe as up

COUNTS = (400, 0, 1, 700, 99)
TOTAL = sum(COUNTS)


def tfds_folder(folder, rng):
    """More shards than take turns at a time, with records that fill a turn unevenly."""
    numbers = iter(range(TOTAL))
    shards = [
        [{"id": [id], "pad": [bytes(rng.choice([0, 900, 9000]))]} for id in islice(numbers, count)]
        for count in [*(rng.randrange(40) for _ in range(39)), TOTAL]
    ]
    return prepare(folder, {"id": tensor("int64")}, {"train": shards})


def damage(path, rng):
    """A few bytes, which may reach over several records. The file's time stays."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(rng.randrange(before.st_size - 200))
        file.write(b"\xff" * rng.choice([1, 120]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def job(pipe, state, ranks, steps=None, exact=True, **options):
    """What each rank takes, and the state of one of them afterwards."""
    taken, states = [], []
    for rank in range(ranks):
        own = pipe.replace(rank=rank, world_size=ranks, **options)
        if state:
            own.load_state_dict(state, exact=exact)
        taken.append(batches(islice(own, steps)))
        states.append(own.state_dict())
    return taken, json.loads(json.dumps(states[(steps or 0) % ranks]))


def random_pipe(tmp_path, rng):
    kind = rng.choice(["plain", "plain", "plain", "tfds", "tfds", "files", "gzip", "parquet"])
    shuffles = {"gzip": [False], "parquet": [False], "files": [False, True]}
    options = {
        "shuffle": rng.choice(shuffles.get(kind, [False, "global", True, True, True])),
        "seed": rng.randrange(99),
        "threads": 1,
    }
    if kind == "tfds":
        split = rng.choice(["train", "train[7%:]+train[:11]"])
        pipe = up.TfdsPipe(tfds_folder(tmp_path, rng), split, **options)
        pipe = pipe.replace(shuffle_bytes=rng.choice([1, 100_000, 1_000_000, 1 << 28]))
    else:
        pipe = pipe_over(numbered(tmp_path, COUNTS, kind), kind, **options)
    if kind == "plain":
        pipe = pipe.replace(shuffle_bytes=rng.choice([1, 3000, 30_000, 1 << 28]))
    if kind != "parquet":
        picks = rng.choices(range(1000), k=900)
        pipe = pipe.replace(records=rng.choice([None, None, slice(30, -7), picks]))
    if kind in ("plain", "tfds") and rng.random() < 0.5:
        if kind == "plain" and (rng.random() < 0.5 or pipe.options.records is not None):
            len(pipe)  # so that the index knows nothing of the damage
        damage(max(tmp_path.iterdir(), key=os.path.getsize), rng)
        pipe = pipe.replace(on_error="skip")
    return pipe


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("seed", range(60))
def test_each_record_once_through_any_changes(tmp_path, seed):
    rng = random.Random(seed)
    pipe = random_pipe(tmp_path, rng)
    expected = Counter(ids(pipe.replace(shuffle=False, rank=1, world_size=2)))
    expected += Counter(ids(pipe.replace(shuffle=False, rank=0, world_size=2)))
    skips = pipe.options.on_error == "skip"
    drop_last, seen, state = rng.random() < 0.3, Counter(), None
    for steps in [*(rng.randrange(1, 5) for _ in range(rng.randrange(1, 5))), None]:
        # A batch that damage leaves empty would be an error.
        ranks, size = rng.randrange(1, 6), rng.choice([9, 12] + [None, 3] * (not skips))
        taken, state = job(pipe, state, ranks, steps, batch_size=size, drop_last=drop_last)
        assert len(set(map(len, taken))) == 1 or (size is None and steps is None)
        assert max(map(len, flat(taken))) <= (size or 1) and len(json.dumps(state)) < 1600
        seen.update(flat(flat(taken)))
    assert not seen - expected
    assert (expected - seen).total() < (ranks * (size or 1) if drop_last else 1)


def test_the_order_after_a_change_is_as_resumable_as_any(tmp_path):
    pipe = up.ExamplePipe(numbered(tmp_path, COUNTS), ID, shuffle=True, shuffle_bytes=9000)
    _, state = job(pipe, None, 3, 20, batch_size=4)
    whole, _ = job(pipe, state, 2, batch_size=6)
    first, later = job(pipe, state, 2, 11, batch_size=6)
    rest, _ = job(pipe, later, 2, batch_size=6)
    assert whole == [a + b for a, b in zip(first, rest, strict=True)]

    # A change in which no step is taken leaves no trace, and the next epoch is the new shape's own.
    moved = pipe.replace(rank=0, world_size=2, batch_size=6)
    moved.load_state_dict(state)
    assert job(pipe, moved.state_dict(), 3, batch_size=4)[0] == job(pipe, state, 3, batch_size=4)[0]
    list(moved)
    fresh = moved.replace()
    fresh.set_epoch(1)
    assert batches(moved) == batches(fresh)


def test_a_rest_that_cannot_keep_ranks_in_step_is_refused_by_all(tmp_path):
    pipe = up.ExamplePipe(numbered(tmp_path, [10]), ID, shuffle=True, batch_size=4)
    _, state = job(pipe, None, 1, 2)
    for rank in range(3):
        own = pipe.replace(rank=rank, world_size=3)
        own.load_state_dict(state)
        with pytest.raises(ValueError, match="set_epoch"):
            next(iter(own))


def test_a_rest_that_a_loader_would_batch_unevenly_is_refused(tmp_path):
    pipe = up.ExamplePipe(numbered(tmp_path, [40]), ID, shuffle=True)
    own = pipe.replace(rank=0, world_size=2)
    own.load_state_dict(job(pipe, None, 1, 7)[1])
    with pytest.raises(ValueError, match="one more step than others"):
        next(iter(DataLoader(own, batch_size=4)))


def loaders(pipe, state, ranks, steps, **options):
    taken = []
    for rank in reversed(range(ranks)):
        own = pipe.replace(rank=rank, world_size=ranks, **options)
        loader = StatefulDataLoader(own.as_dataset(), batch_size=None, num_workers=2)
        if state:
            loader.load_state_dict(state)
        taken.append(batches(islice(loader, steps)))
    assert len(set(map(len, taken))) == 1
    return flat(flat(taken)), loader.state_dict()


@pytest.mark.torchdata
@pytest.mark.parametrize("kind", ["plain", "tfds"])
def test_a_stateful_loader_with_the_same_workers(tmp_path, kind):
    if kind == "tfds":
        pipe = up.TfdsPipe(tfds_folder(tmp_path, random.Random(0)), "train", shuffle_bytes=10**6)
    else:
        pipe = up.ExamplePipe(numbered(tmp_path, COUNTS), ID, shuffle_bytes=20_000)
    pipe, state, seen = pipe.replace(shuffle=True), None, []
    for ranks, size, steps in [(2, 8, 7), (1, 8, 1), (1, 5, 4), (3, 16, None)]:
        taken, state = loaders(pipe, state, ranks, steps, batch_size=size)
        seen += taken
    assert sorted(seen) == list(range(TOTAL))

    _, early = loaders(pipe, None, 1, 1, batch_size=8)
    with pytest.raises(ValueError, match="before each worker had begun"):
        loaders(pipe, early, 2, 2, batch_size=8)


def inexactly(pipe, state, ranks, **options):
    """The rest of the epoch, and how many records the warning says may be wrong."""
    with pytest.raises(ValueError, match="exact=False"):
        job(pipe, state, ranks, **options)
    with pytest.warns(UserWarning, match="may repeat") as told:
        taken, _ = job(pipe, state, ranks, exact=False, **options)
    return taken, int(re.search(r"about ([\d,]+)", str(told[0].message))[1].replace(",", ""))


@pytest.mark.parametrize(
    ("kind", "options"),
    [("gzip", {}), ("parquet", {}), ("plain", {"index": False, "shuffle": False})],
)
def test_what_cannot_be_exact_goes_on_near_its_place(tmp_path, kind, options):
    folder = numbered(tmp_path, [100] * 12, kind, padding=9000)
    options = {"shuffle": True, "shuffle_bytes": 800 if kind == "parquet" else 10**5, **options}
    pipe = pipe_over(folder, kind, batch_size=10, **options)
    first, state = job(pipe, None, 2, 36)
    rest, said = inexactly(pipe, state, 3, batch_size=5)
    seen = flat(flat(first + rest))
    assert len(seen) == TOTAL and TOTAL - len(set(seen)) <= min(said, TOTAL // 6)

    # The states of that job need no such leave, and between epochs none does.
    with pytest.warns(UserWarning, match="may repeat"):
        some, later = job(pipe, state, 3, 4, exact=False, batch_size=5)
    assert [a + b for a, b in zip(some, job(pipe, later, 3, batch_size=5)[0], strict=True)] == rest
    assert sorted(flat(flat(job(pipe, job(pipe, state, 2)[1], 3, batch_size=5)[0]))) == list(
        range(TOTAL)
    )


def worker_states(state):
    if isinstance(state, dict) and "dataset_state" in state:
        return [state["dataset_state"]]
    return flat(map(worker_states, state.values())) if isinstance(state, dict) else []


@pytest.mark.torchdata
def test_a_workers_state_stands_in_for_the_others(tmp_path):
    pipe = up.ExamplePipe(numbered(tmp_path, COUNTS), ID, shuffle=True, shuffle_bytes=20_000)
    first, state = loaders(pipe, None, 2, 21, batch_size=8)
    rest, said = inexactly(pipe, worker_states(state)[0], 3, batch_size=8)
    seen = first + flat(flat(rest))
    assert len(seen) == len(set(seen)) == TOTAL - 2 * 8 and said >= 2 * 8


@pytest.mark.torchdata
@pytest.mark.parametrize("rebatched", [False, True])
def test_a_loader_goes_on_with_other_workers(tmp_path, rebatched):
    def loader_of(workers, state=None):
        pipe = up.ExamplePipe(tmp_path, ID, shuffle=True, shuffle_bytes=20_000)
        pipe = up.rebatch(pipe, 8) if rebatched else pipe.replace(batch_size=8)
        if state:
            with pytest.warns(UserWarning, match="may repeat"):
                pipe.load_state_dict(worker_states(state)[0], exact=False)
        return StatefulDataLoader(pipe.as_dataset(), batch_size=None, num_workers=workers)

    numbered(tmp_path, COUNTS)
    seen = ids(islice(old := loader_of(2), 20))
    seen += ids(islice(new := loader_of(3, old.state_dict()), 10))
    (last := loader_of(3)).load_state_dict(new.state_dict())
    seen += ids(last)
    assert len(set(seen)) == TOTAL and len(seen) <= TOTAL + 2 * rebatched


def test_exact_false_is_silent_where_a_state_is_exact(tmp_path):
    pipe = up.ExamplePipe(numbered(tmp_path, COUNTS), ID, shuffle=True, batch_size=8)
    _, state = job(pipe, None, 2, 21)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert job(pipe, state, 3, exact=False)[0] == job(pipe, state, 3)[0]


def test_a_job_goes_on_after_one_of_its_ranks_is_killed(tmp_path):
    numbered(tmp_path / "data", COUNTS)

    def run(ranks, batch_size, fatal_step):
        launch = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
        program = (ROOT / "tests/jobs/killed_rank_job.py", tmp_path, batch_size, fatal_step)
        return python(*launch, f"--nproc-per-node={ranks}", *program, check=False)

    killed = run(3, 8, 20)
    assert killed.returncode and "SIGKILL" in killed.stderr, killed.stderr
    assert len(torch.load(tmp_path / "checkpoint")["seen"]) == 19 * 3 * 8
    resumed = run(2, 12, 0)
    assert not resumed.returncode, resumed.stderr
    assert sorted(torch.load(tmp_path / "checkpoint")["seen"]) == list(range(TOTAL))
