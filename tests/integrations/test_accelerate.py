"""Accelerate, and the Hugging Face Trainer that runs on it."""

from copy import deepcopy
from itertools import islice

import pytest
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from data_sets import ID, ROOT, batches, numbered, on_two_ranks
from torch.utils.data import DataLoader

import uringpipe as up


@pytest.fixture
def make(tmp_path):
    numbered(tmp_path, [15, 7])
    return lambda **options: up.ExamplePipe(tmp_path, ID, shuffle=True, **options)


@pytest.fixture(params=[True, False], ids=["dispatch", "shard"])
def prepare(request):
    def prepare(dataset, batch_size=4, stateful=False, **options):
        config = DataLoaderConfiguration(
            dispatch_batches=request.param, use_stateful_dataloader=stateful
        )
        loader = DataLoader(dataset, batch_size, **options)
        return Accelerator(cpu=True, dataloader_config=config).prepare(loader)

    return prepare


def test_two_ranks(tmp_path):
    job, data = ROOT / "tests/jobs/accelerate_job.py", numbered(tmp_path / "data", [33, 7])
    assert on_two_ranks(job, data, tmp_path).count("checked") == 2


@pytest.mark.parametrize("in_pipe", [False, True])
def test_a_pipes_own_state_is_exact_at_every_step(make, prepare, in_pipe):
    def start():
        pipe = make(batch_size=4 if in_pipe else None)
        return pipe, prepare(pipe.as_dataset(), None if in_pipe else 4)

    pipe, loader = start()
    batches(loader)
    steps, states = zip(*[(*batches([batch]), pipe.state_dict()) for batch in loader], strict=True)
    later = batches(loader) + batches(loader)
    for done, state in enumerate(states, 1):
        pipe, loader = start()
        pipe.load_state_dict(state)
        expected = [*steps[done:], *later]
        assert batches(loader) + batches(loader) == expected[: 6 + (len(steps[done:]) or 6)]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_loader_goes_on_with_the_later_epochs(make, prepare, workers):
    loader, resumed = (prepare(make().as_dataset(), 4, True, num_workers=workers) for _ in "ab")
    batches(loader)
    batches(loader)
    steps = [(*batches([batch]), deepcopy(loader.state_dict())) for batch in loader]
    resumed.load_state_dict(steps[1][1])
    assert batches(resumed) == [batch for batch, _ in steps[2:]]
    assert batches(resumed) == batches(loader)


@pytest.mark.parametrize("as_dataset", [False, True])
def test_the_pipes_number_and_the_loaders_both_count(make, prepare, as_dataset):
    plain = DataLoader(make(), 4)
    epochs = [batches(plain) for _ in range(5)]
    pipe = make()
    loader = prepare(pipe.as_dataset() if as_dataset else pipe)
    pipe.set_epoch(3)
    assert [batches(loader), batches(loader)] == epochs[3:]
    (loader if as_dataset else pipe).set_epoch(1)
    first = batches(islice(loader, 2))
    if not skip_first_batches(loader, 2).iteration:  # this release forgets the epoch
        with pytest.raises(ValueError, match=r"pipe\.set_epoch"):
            batches(skip_first_batches(loader, 2))
        pipe.set_epoch(1)
    assert first + batches(skip_first_batches(loader, 2)) == epochs[1]
    assert [batches(islice(loader, 1))[0] for _ in range(3)] == [epoch[0] for epoch in epochs[2:]]


def test_a_loaded_state_is_never_lost_in_silence(make, prepare):
    pipe = make()
    pipe.set_epoch(2)
    next(iter(pipe))
    pipe.load_state_dict(pipe.state_dict())
    loader = prepare(pipe.as_dataset())
    with pytest.raises(ValueError, match="would discard it"):
        loader.set_epoch(0)
    with pytest.raises(ValueError, match="skip batches as well"):
        next(iter(skip_first_batches(loader, 1)))
    assert sum(map(len, batches(loader))) == 21
    next(iter(prepare(pipe.filter(bool))))
    with pytest.raises(RuntimeError, match="use_stateful_dataloader"):
        pipe.state_dict()


@pytest.mark.parametrize("wrap", [lambda pipe: pipe, lambda pipe: pipe.as_dataset()])
@pytest.mark.parametrize("prepares", [False, True])
def test_a_new_job_that_skips_must_say_in_which_epoch(make, prepare, wrap, prepares):
    def skipping(pipe):
        loader = prepare(wrap(pipe)) if prepares else DataLoader(wrap(pipe), 4)
        return batches(skip_first_batches(loader, 2))

    plain = DataLoader(make(), 4)
    epochs = [batches(plain) for _ in range(3)]
    with pytest.raises(ValueError, match=r"pipe\.set_epoch"):
        skipping(make())
    for epoch in (0, 2):
        pipe = make()
        pipe.set_epoch(epoch)
        assert skipping(pipe) == epochs[epoch][2:]
    assert skipping(make().replace(shuffle=False))[0] == [8, 9, 10, 11]
