"""Sharding, epochs and resume, alike for every kind of pipe."""

import copy
import functools
import json
import shutil
from itertools import islice

import pytest
from data_sets import KINDS, Wrapper, batches, flat, ids, ids_in, numbered, opened, pipe_over
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

COUNTS = [31, 0, 1, 50, 19]
ALL = list(range(sum(COUNTS)))
MODES = [(kind, shuffle) for kind in KINDS for shuffle in (False, True)] + [("plain", "global")]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: numbered(tmp_path_factory.mktemp(kind), COUNTS, kind) for kind in KINDS}


@pytest.fixture(params=MODES, ids=lambda mode: f"{mode[0]}-{mode[1]}")
def make(request, folders):
    kind, shuffle = request.param
    return functools.partial(pipe_over, folders[kind], kind, shuffle=shuffle, shuffle_bytes=4000)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


def saved(pipe):
    text = json.dumps(pipe.state_dict())
    assert len(text) < 500
    return json.loads(text)


@pytest.mark.parametrize(("ranks", "size"), [(1, 8), (2, 10), (3, 33), (4, 5), (5, None), (7, 200)])
@pytest.mark.parametrize("drop_last", [False, True])
def test_exactly_once_and_in_step(make, backend, ranks, size, drop_last):
    pipes = [
        make(rank=r, world_size=ranks, batch_size=size, drop_last=drop_last) for r in range(ranks)
    ]
    shares = list(map(batches, pipes))
    seen, width = flat(flat(shares)), size or 1
    assert [len(share) for share in shares] == list(map(len, pipes)) and all(flat(shares))
    if drop_last:
        assert {len(share) for share in shares} == {len(ALL) // (ranks * width)}
        assert len(seen) == len(set(seen)) == len(shares[0]) * ranks * width
    else:
        assert sorted(seen) == ALL
        assert len({len(share) for share in shares}) == (1 if size else 2)


def test_an_impossible_split_raises_on_every_rank(make):
    for rank in range(2):
        with pytest.raises(ValueError, match="drop_last"):
            next(iter(make(rank=rank, world_size=2, batch_size=1)))
    assert len(ids(make(rank=1, world_size=2, batch_size=1, even_batches=False))) == 50


def test_workers_within_ranks(make):
    pipes = [make(rank=rank, world_size=2, batch_size=10) for rank in range(2)]
    shares = [
        batches(DataLoader(pipe, batch_size=None, num_workers=n))
        for pipe, n in zip(pipes, (2, 3), strict=True)
    ]
    assert sorted(flat(flat(shares))) == ALL
    assert [list(map(len, share)) for share in shares] == [[10] * 5 + [1], [10] * 4 + [5, 5]]


def test_epochs(make):
    pipe = make(batch_size=8)
    first, second = ids(pipe), ids(pipe)
    assert pipe.epoch == 2
    assert (first != second != ALL) if pipe.options.shuffle else (first == second == ALL)
    next(iter(pipe))
    assert pipe.epoch == pipe.replace(batch_size=3).epoch == copy.deepcopy(pipe).epoch == 3
    pipe.set_epoch(1)
    assert ids(pipe) == second and ids(make()) == first
    assert (ids(make(seed=1)) != first) == bool(pipe.options.shuffle)


@pytest.mark.parametrize(
    "options", [{"batch_size": 7}, {}, {"batch_size": 10, "rank": 1, "world_size": 2}], ids=str
)
def test_resume_at_every_step(make, options):
    pipe = make(**options)
    pipe.set_epoch(3)
    states, steps = [saved(pipe)], []
    for item in pipe:
        steps.append(ids_in(item))
        states.append(saved(pipe))
    after, later = saved(pipe), batches(pipe)
    for done in range(0, len(states), 1 if options else 13):
        resumed = make(**options)
        resumed.load_state_dict(states[done])
        resumed.set_epoch(3)
        assert saved(resumed) == states[done]
        assert batches(islice(resumed, 2)) == steps[done : done + 2]
        resumed.load_state_dict(saved(resumed))
        assert batches(resumed) == (steps[done + 2 :] if done + 2 <= len(steps) else later)
    resumed.load_state_dict(after)
    assert batches(resumed) == later


def test_rank_zeros_state_restores_every_rank(make):
    def run(ranks, state, steps):
        pipes = [make(rank=rank, world_size=ranks, batch_size=4) for rank in range(ranks)]
        for pipe in pipes if state else ():
            pipe.load_state_dict(state)
        return flat(ids(islice(pipe, steps)) for pipe in pipes), saved(pipes[0])

    seen, state = run(2, None, 3)
    movable = make().options.shuffle is not True or make.args[1] in ("files", "plain")
    if not movable:
        with pytest.raises(ValueError, match="world_size=2"):
            run(3, state, 1)
    for ranks, steps in ((3, 2), (1, 4), (5, 99)):
        more, state = run(ranks if movable else 2, state, steps)
        seen += more
    assert sorted(seen) == ALL


def test_a_state_loaded_before_workers_applies_once(make):
    pipe = make(batch_size=8)
    seen = ids(islice(pipe, 3))
    pipe.load_state_dict(saved(pipe))
    loader = DataLoader(pipe, batch_size=None, num_workers=2)
    assert sorted(seen + ids(loader)) == sorted(ids(loader)) == ALL
    with pytest.raises(RuntimeError, match="StatefulDataLoader"):
        pipe.state_dict()


def test_states_for_other_files_or_settings_are_refused(folders, kind, tmp_path):
    pipe = pipe_over(folders[kind], kind, batch_size=8)
    next(iter(pipe))
    state, moved = saved(pipe), shutil.copytree(folders[kind], tmp_path / "moved")
    resumed = pipe_over(moved, kind, batch_size=8, threads=3, channel_bytes=9999)
    resumed.load_state_dict(state)
    assert ids(resumed) == ALL[8:]
    for name, value in (("seed", 1), ("shuffle", True), ("drop_last", True)):
        with pytest.raises(ValueError, match=name):
            resumed.replace(**{name: value}).load_state_dict(state)
    for damaged in (
        {},
        state | {"version": 3},
        state | {"epoch": -1},
        state | {"position": state["position"][:-1]},
        state | {"position": "[]"},
        opened(state) | {"position": {"history": 1}},
    ):
        with pytest.raises(ValueError, match="state"):
            resumed.load_state_dict(damaged)
    with pytest.raises(ValueError, match="other files"):
        pipe_over(numbered(tmp_path / "other", [9], kind), kind, batch_size=8).load_state_dict(
            state
        )


def with_draw(record, rng):
    return ids_in(record)[0], int(rng.integers(2**62))


def test_transforms_draw_by_record(make):
    pipe = make(transform=with_draw, threads=1)
    first, second = dict(iter(pipe)), dict(iter(pipe))
    assert len({*first.values(), *second.values()}) == 2 * len(ALL)
    assert dict(iter(make(transform=with_draw, shuffle=False, threads=5))) == first
    loader = DataLoader(
        make(transform=with_draw, batch_size=8, collate=list), batch_size=None, num_workers=2
    )
    assert dict(flat(loader)) == first


def test_a_pipe_over_a_datapipe_leaves_sharding_to_its_graph(folders, kind):
    paths = IterableWrapper(sorted(map(str, folders[kind].iterdir())))
    streaming = pipe_over(paths.sharding_filter(), kind, batch_size=8, shuffle=True)
    listed = pipe_over(paths, kind, batch_size=8, shard=True)
    filtered = pipe_over(
        folders[kind], kind, batch_size=8, shuffle=True, shard=False
    ).sharding_filter()
    for pipe in (streaming, listed, filtered):
        assert sorted(ids(DataLoader(pipe, batch_size=None, num_workers=2))) == ALL
    assert ids(streaming) != ids(streaming) and len(listed) == 13
    assert hasattr(listed, "apply_sharding") and not hasattr(streaming, "apply_sharding")
    for unavailable in (streaming.__len__, streaming.state_dict):
        with pytest.raises(TypeError, match="shard=True"):
            unavailable()
    with pytest.raises(RuntimeError, match="Sharding twice"):
        list(DataLoader(listed.sharding_filter()))


def test_a_pipe_within_another_data_set(make):
    loader = DataLoader(Wrapper(make(batch_size=8)), batch_size=None, num_workers=2)
    first, second = ids(loader), ids(loader)
    assert sorted(first) == sorted(second) == ALL
    assert (first != second) == bool(make().options.shuffle)
