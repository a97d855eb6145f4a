import functools
import pickle
import random
import threading
from random import random as imported_random

import numpy as np
import pytest
import torch
from data_sets import ID, numbered, script
from numpy.random import rand as imported_rand

import uringpipe as up

ONES = torch.ones(40)
KEPT_METHOD = functools.partial(random.uniform, 0, 1)
DRAWS = {
    "rand": lambda: torch.rand(2),
    "randint_like": lambda: torch.randint_like(ONES, 1000),
    "dropout": lambda: torch.nn.functional.dropout(ONES),
    "rrelu": lambda: torch.nn.functional.rrelu(-ONES, training=True),
    "Gamma": lambda: torch.distributions.Gamma(ONES, ONES).sample(),
    "Binomial": lambda: torch.distributions.Binomial(99, ONES / 2).sample(),
    "nn.init": lambda: torch.nn.init.orthogonal_(torch.empty(3, 3)),
    "a new layer": lambda: torch.nn.Linear(2, 2).weight.detach(),
    "out=": lambda: torch.randperm(40, out=torch.empty(40, dtype=torch.int64)),
    "random": lambda: random.random(),
    "gauss": lambda: random.gauss(0, 1),
    "sample": lambda: random.sample(range(1000), 9),
    "from random": lambda: imported_random(),
    "a kept method": KEPT_METHOD,
    "numpy": lambda: np.random.normal(),
    "ranf": lambda: np.random.ranf(),
    "from numpy": lambda: imported_rand(),
}


def global_states():
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))


def drawn(pipe):
    return [str(np.asarray(item).tolist()) for item in pipe]


@pytest.fixture
def pipe(tmp_path):
    return up.ExamplePipe(numbered(tmp_path, [7, 5]), ID)


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
@pytest.mark.parametrize("option", ["transform", "batch_transform", "collate"])
def test_draws_depend_on_the_seed_and_the_epoch_alone(pipe, option, draw):
    size = None if option == "transform" else 2
    pipe, before = pipe.replace(batch_size=size, **{option: lambda _: draw()}), global_states()
    first = drawn(pipe.replace(threads=1))
    every = drawn(pipe.replace(seed=99)) + drawn(pipe.replace(threads=4))
    assert drawn(pipe) == first == every[len(first) :]
    every += drawn(pipe)
    assert len(set(every)) == len(every) and global_states() == before


def all_three():
    return random.random(), np.random.random(), torch.rand((), dtype=torch.float64).item()


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def test_the_loop_draws_as_if_it_were_alone(pipe):
    seed_all(5)
    expected = [all_three() for _ in range(3)]
    inside, go_on = threading.Event(), threading.Event()

    def transform(record):
        first = all_three()
        inside.set()
        go_on.wait()
        return first + all_three()

    pipe, results = pipe.replace(transform=transform), []
    seed_all(5)
    (reader := threading.Thread(target=lambda: results.extend(pipe.replace()))).start()
    inside.wait()
    meanwhile = [all_three(), all_three()]
    go_on.set()
    reader.join()
    assert [*meanwhile, all_three()] == expected
    assert results == list(pipe) and len({*np.ravel(results)}) == 12 * 6


def test_seeding_and_saving_act_on_the_records_generators(pipe):
    def transform(record):
        states = random.getstate(), np.random.get_state(), torch.get_rng_state()
        first = all_three()
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
        assert all_three() == first
        seed_all(3)
        return all_three()

    seed_all(3)
    expected, before = all_three(), global_states()
    assert set(pipe.replace(transform=transform)) == {expected} and global_states() == before


def test_a_generator_that_is_given_is_used(pipe):
    def transform(_):
        generator = torch.Generator().manual_seed(1)
        return torch.poisson(ONES * 9, generator) + torch.rand(40, generator=generator)

    assert set(drawn(pipe.replace(transform=transform))) == set(drawn([transform(None)]))


def test_collate_and_batch_transform_draw_apart(pipe):
    pipe = pipe.replace(
        batch_size=4,
        collate=lambda _: all_three(),
        batch_transform=lambda batch: batch + all_three(),
    )
    assert len({*np.ravel(list(pipe))}) == 3 * 6


def test_wrapped_functions_still_pickle_and_compile(tmp_path):
    code = """
        import pickle, random, sys, numpy as np, torch, uringpipe as up
        originals = {random.random: 1, np.random.rand: 2}
        list(up.RecordPipe(sys.argv[1], transform=len))
        assert [originals[random.random], originals[np.random.rand]] == [1, 2]
        assert pickle.loads(pickle.dumps(np.random.rand)) is np.random.rand
        model = torch.compile(lambda x: x + torch.rand(2) + random.random(), backend="eager")
        results = []
        for _ in range(2):
            torch.manual_seed(1), random.seed(1)
            results.append(model(torch.zeros(2)))
        torch.manual_seed(1), random.seed(1)
        assert torch.allclose(results[1], torch.rand(2) + random.random())
    """
    script(code, numbered(tmp_path, [1]))


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda record, train=False: train, False),
        (lambda record, augment=None: augment is None, True),
        (lambda record, generator=0: generator, 0),
        (lambda record, train=False, rng=None: (train, type(rng)), (False, np.random.Generator)),
        (lambda record, *, rng: type(rng), np.random.Generator),
        (lambda record, other: type(other), np.random.Generator),
        (functools.partial(lambda record, rng: rng, rng="mine"), "mine"),
    ],
)
def test_a_parameter_with_a_default_keeps_it_unless_it_is_rng(pipe, transform, expected):
    assert next(iter(pipe.replace(transform=transform))) == expected
