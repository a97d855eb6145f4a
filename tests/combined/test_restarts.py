"""`rebatch` and the other combinations, resumed cheaply or in a job of another shape."""

import json
import random
import re
import warnings
from itertools import islice

import pytest
from data_sets import ID, ROOT, batches, flat, ids, numbered, opened
from tfds_folders import prepare, tensor
from torch.utils.data import DataLoader

import uringpipe as up

TOTAL = 1200


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("restarts")
    return {kind: numbered(root / kind, [300] * 4, kind, padding=99) for kind in ("plain", "gzip")}


def records(folder, rank, ranks, **options):
    options = {"shuffle": True, "shuffle_bytes": 3000, **options}
    return up.ExamplePipe(folder, ID, rank=rank, world_size=ranks, **options)


def job(make, ranks, state=None, steps=None, exact=True):
    """Each rank's batches, and the last rank's state."""
    taken = []
    for rank in range(ranks):
        pipe = make(rank, ranks)
        if state:
            pipe.load_state_dict(state, exact=exact)
        taken.append(batches(islice(pipe, steps)))
    return taken, json.loads(json.dumps(pipe.state_dict()))


def changed(make, ranks, state, steps=None):
    """Also how many records the warning says may be wrong."""
    with pytest.raises(ValueError, match="exact=False"):
        job(make, ranks, state)
    with pytest.warns(UserWarning, match="may repeat") as told:
        taken, state = job(make, ranks, state, steps, exact=False)
    return taken, state, int(re.search(r"about ([\d,]+)", str(told[0].message))[1].replace(",", ""))


def repeats(seen):
    return len(seen) - len(set(seen))


def test_a_stream_goes_on_through_two_changes(folders):
    def sized(size):
        return lambda *rank: up.rebatch(
            records(folders["plain"], *rank), size, shuffle=20, num_batches=25
        )

    first, state = job(sized(8), 3, steps=12)
    second, state, said = changed(sized(12), 2, state, steps=9)
    assert (state["epoch"], opened(state)["position"]["steps"]) == (0, 21)

    # From here on it is exact again, with any rank's state, and into the next pass.
    again = sized(12)(0, 2)
    again.load_state_dict(state)
    rest, following = batches(again), batches(again)
    assert (len(rest), len(following)) == (4, 25)
    again.set_epoch(1)
    assert batches(again) == following

    third, state, more = changed(sized(6), 4, state)
    fourth, state = job(sized(6), 4, state)
    assert set(map(len, third)) == {4} and state["epoch"] == 2
    assert repeats(flat(flat(first + second + third + fourth))) <= said + more < TOTAL // 5
    assert len(json.dumps(state)) < 1000

    again.set_epoch(0)
    assert batches(again) == batches(sized(12)(0, 2))


@pytest.mark.parametrize("kind", ["plain", "gzip"])
@pytest.mark.parametrize("steps", [30, 75])
def test_an_epoch_of_a_stream_loses_little(folders, kind, steps):
    def make(*rank):
        return up.rebatch(records(folders[kind], *rank, even_batches=False), 8, shuffle=20)

    first, state = job(make, 2, steps=steps)
    rest, state, said = changed(make, 3, state)
    seen = flat(flat(first + rest))
    assert repeats(seen) <= said
    assert len(set(seen)) == TOTAL if kind == "plain" else len(set(seen)) > TOTAL * 2 // 3
    assert sorted(flat(flat(job(make, 3, state)[0]))) == list(range(TOTAL))


@pytest.mark.parametrize("by", ["records", "items"])
def test_each_source_of_a_mixed_stream_goes_on_near_its_place(folders, by):
    def make(*rank):
        parts = [range(600), range(600, 1190), range(1190, TOTAL)]
        pipes = [records(folders["plain"], *rank, records=part) for part in parts]
        return up.rebatch(up.mix(pipes, [5, 4, 1], num_batches=None, by=by), 8, num_batches=40)

    first, state = job(make, 2, steps=25)
    rest, _, said = changed(make, 3, state)
    seen = flat(flat(first + rest))
    assert len(seen) == 8 * (2 * 25 + 3 * 15)
    assert repeats([id for id in seen if id < 1190]) <= said


def test_a_stream_goes_on_with_other_workers(folders):
    def make(*rank):
        return up.rebatch(records(folders["plain"], *rank), 8, num_batches=60)

    (first,), state = job(make, 1, steps=25)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert job(make, 1, state, exact=False)[0] == job(make, 1, state)[0]
    pipe = make(0, 1)
    pipe.load_state_dict(state, exact=False)
    loader = DataLoader(pipe, batch_size=None, num_workers=2)
    rest, following = batches(loader), batches(loader)
    assert (len(rest), len(following)) == (35, 60)
    assert repeats(flat(first + rest + following)) <= 8


@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_a_mix_is_as_exact_as_its_pipes(folders, kind):
    def make(*rank):
        parts = [range(600), range(600, TOTAL)]
        pipes = [records(folders[kind], *rank, records=part, batch_size=4) for part in parts]
        return up.to_device(up.mix(pipes, [1, 1], num_batches=60), "cpu")

    first, state = job(make, 2, steps=25)
    rest, *_, said = changed(make, 3, state) if kind == "gzip" else (*job(make, 3, state), 0)
    assert set(map(len, rest)) == {35} and repeats(flat(flat(first + rest))) <= said


def test_a_stream_reads_its_shuffled_source_only_from_near_its_place(tmp_path):
    rng = random.Random(0)
    shards = [
        [{"id": [id], "pad": [rng.randbytes(4000)]} for id in range(first, first + 100)]
        for first in range(0, TOTAL, 100)
    ]
    prepare(tmp_path, {"id": tensor("int64")}, {"train": shards})
    # A bookmark is where a group of records began, and a small channel keeps groups below a window.
    sizes = {"shuffle_bytes": 400_000, "channel_bytes": 1 << 20}
    source = up.TfdsPipe(tmp_path, "train", shuffle=True, **sizes)
    pipe = up.rebatch(source, 10, shuffle=30)
    whole = batches(pipe)
    pipe.set_epoch(0)
    assert len(list(islice(pipe, 100))) == 100
    resumed = up.rebatch(source := source.replace(), 10, shuffle=30)
    resumed.load_state_dict(json.loads(json.dumps(pipe.state_dict())))
    assert batches(resumed) == whole[100:]
    assert source.stats().bytes_read < (200 + 30) * 4100 + 2 * 400_000


def stored_stream(name):
    samples = ROOT / "tests/samples"
    pipes = [
        records(samples / kind, 1, 3, shuffle_bytes=1000, channel_bytes=1)
        for kind in ("plain", "gzip")
    ]
    source = up.mix(pipes, [2, 1], num_batches=None) if name == "restart" else pipes[1]
    return up.rebatch(source, 3, shuffle=4, num_batches=9)


@pytest.mark.parametrize("name", ["restart", "files"])
def test_stored_states(name):
    case = json.loads((ROOT / "tests/samples/restart-states-v1.json").read_text())[name]
    pipe = stored_stream(name)
    pipe.load_state_dict(case["state"])
    assert [ids(pipe), ids(pipe)] == case["passes"]
