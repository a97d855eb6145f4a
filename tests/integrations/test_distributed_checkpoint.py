"""torch.distributed.checkpoint, which loads only the keys that a new object's state has."""

import json
from itertools import islice

import pytest
import torch
import torch.distributed.checkpoint as dcp
from data_sets import ID, ROOT, numbered, on_two_ranks, opened, plain
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torchdata.stateful_dataloader import StatefulDataLoader

import uringpipe as up

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


class Foreign:
    """Another library's iterable, whose state is no JSON and changes its keys."""

    def __init__(self):
        self.done = {}

    def __iter__(self):
        for number in range(len(self.done), 9):
            self.done[number] = torch.tensor(number)
            yield number

    def state_dict(self):
        return self.done

    def load_state_dict(self, state):
        self.done = dict(state)


def mixed(source, **options):
    return up.mix([source(**options), source(seed=1, **options)], [1, 1], num_batches=14)


PIPES = {
    "plain": lambda source: source(batch_size=4),
    "gzip": lambda source: source("gzip", batch_size=4),
    "subset": lambda source: source(records=slice(3, 20)),
    "mix": lambda source: mixed(source, batch_size=4),
    "zip_cycle": lambda source: up.zip_cycle(source(batch_size=4), source(batch_size=30)),
    "to_device": lambda source: up.to_device(mixed(source, batch_size=4), "cpu"),
    "rebatch": lambda source: up.rebatch(mixed(source), 2, shuffle=3, num_batches=6),
    "dataset": lambda source: source(batch_size=4).as_dataset(),
}


@pytest.fixture
def source(tmp_path):
    def source(kind="plain", **options):
        folder = tmp_path / kind
        folder = folder if folder.exists() else numbered(folder, [25, 15], kind)
        return up.ExamplePipe(folder, ID, shuffle=True, shuffle_bytes=2000, **options)

    return source


def load(target, path, lenient=False):
    planner = dcp.DefaultLoadPlanner(allow_partial_load=lenient)
    dcp.load({"data": target}, checkpoint_id=path, planner=planner)
    return target


def check_resumes(make, tmp_path, lenient):
    first = make()
    list(first)
    steps = iter(first)
    list(islice(steps, 3))
    dcp.save({"data": first}, checkpoint_id=tmp_path / "within")
    rest = plain(list(steps))
    dcp.save({"data": first}, checkpoint_id=tmp_path / "after")
    later = plain(list(first))
    resumed = load(make(), tmp_path / "within", lenient)
    assert rest and [plain(list(resumed)), plain(list(resumed))] == [rest, later]
    assert plain(list(load(make(), tmp_path / "after", lenient))) == later


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("name", PIPES)
def test_every_kind_of_pipe(source, tmp_path, name, lenient):
    check_resumes(lambda: PIPES[name](source), tmp_path, lenient)


@pytest.mark.torchdata
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", ["plain", "rebatch"])
def test_under_a_stateful_loader(source, tmp_path, name, workers):
    def make():
        return StatefulDataLoader(PIPES[name](source).as_dataset(), None, num_workers=workers)

    check_resumes(make, tmp_path, lenient=False)


@pytest.mark.parametrize("name", PIPES)
def test_a_state_has_four_plain_values_at_every_moment(source, name):
    pipe = PIPES[name](source)
    for state in [pipe.state_dict(), *(pipe.state_dict() for _ in pipe), pipe.state_dict()]:
        kinds = {key: type(value) for key, value in state.items()}
        assert kinds == {"version": int, "kind": str, "epoch": int, "position": str}
        assert len(json.dumps(state)) < 2500


def test_another_librarys_state_comes_back_unchanged(tmp_path):
    pipe = up.to_device(Foreign(), "cpu")
    list(islice(pipe, 4))
    dcp.save({"data": pipe}, checkpoint_id=tmp_path)
    inner = Foreign()
    resumed = load(up.to_device(inner, "cpu"), tmp_path)
    assert inner.done == {number: torch.tensor(number) for number in range(4)}
    assert list(resumed) == [4, 5, 6, 7, 8]


def test_a_setting_that_only_the_saved_pipe_has_is_noticed(source, tmp_path):
    dcp.save({"data": source(records=slice(9))}, checkpoint_id=tmp_path / "saved")
    with pytest.raises(ValueError, match="records"):
        load(source(), tmp_path / "saved", lenient=True)


@pytest.mark.parametrize("name", ["plain", "mix", "to_device"])
def test_checkpoints_that_hold_version_1(source, tmp_path, name):
    def save(folder):
        state = opened(pipe.state_dict())
        if name == "to_device":
            del state["position"]
        dcp.save({"data": state}, checkpoint_id=tmp_path / folder)

    pipe = PIPES[name](source)
    list(pipe)
    save("between")
    steps = iter(pipe)
    first = plain([next(steps)])
    save("within")
    rest = plain(list(steps))
    if name == "plain":
        assert plain(list(load(PIPES[name](source), tmp_path / "between"))) == first + rest
    with pytest.raises(ValueError, match="dcp_to_torch_save"):
        load(PIPES[name](source), tmp_path / "within", lenient=True)
    dcp_to_torch_save(tmp_path / "within", tmp_path / "whole.pt")
    resumed = PIPES[name](source)
    resumed.load_state_dict(torch.load(tmp_path / "whole.pt")["data"])
    assert plain(list(resumed)) == rest


def test_two_ranks(tmp_path):
    assert on_two_ranks(ROOT / "tests/jobs/checkpoint_job.py", tmp_path).count("checked") == 2
