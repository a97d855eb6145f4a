"""States with several layers, or with a bookmark, keep giving what they once gave."""

import json
from functools import partial

import pytest
from data_sets import ROOT, batches, pipe_over
from torch.utils.data import DataLoader, get_worker_info

SAMPLES = ROOT / "tests/samples"
CASES = list(map(json.loads, (SAMPLES / "position-states-v1.jsonl").read_text().splitlines()))


def load_in_worker(states, worker):
    get_worker_info().dataset.load_state_dict(states[worker])


def rest_of(case):
    pipe = pipe_over(SAMPLES / case["data"], case["data"], **case["options"])
    if len(states := case["states"]) > 1:
        load = partial(load_in_worker, states)
        return batches(DataLoader(pipe.as_dataset(), None, num_workers=2, worker_init_fn=load))
    pipe.load_state_dict(states[0])
    return batches(pipe)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["shape"])
def test_the_rest_of_a_stored_state(case):
    assert rest_of(case) == case["rest"]
