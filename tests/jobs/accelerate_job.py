"""Runs Accelerate and the Hugging Face Trainer on two ranks, under torchrun."""

import sys
import warnings
from copy import deepcopy

import accelerate
import pytest
import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from data_sets import Threaded, Wrapper
from packaging.version import Version
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import FileLister
from transformers import Trainer, TrainingArguments

import uringpipe as up

ID = {"id": up.FixedLenFeature((), torch.int64)}
WHOLE = {"rank": 0, "world_size": 1}
ALL = list(range(40))
SAVES_BEHIND = Version(accelerate.__version__) < Version("1.13")


def on_all_ranks(ids):
    shares = [None, None]
    dist.all_gather_object(shares, ids)
    return sorted(shares[0] + shares[1])


def ids(batches):
    return [id for batch in batches for id in batch["id"].tolist()]


def check_accelerate(data, dispatch, workers):
    def prepared(dataset, **config):
        config = DataLoaderConfiguration(dispatch_batches=dispatch, **config)
        loader = DataLoader(dataset, batch_size=4, num_workers=workers)
        return Accelerator(cpu=True, dataloader_config=config).prepare(loader)

    pipe = up.ExamplePipe(data, ID, shuffle=True)
    for dataset in (pipe, pipe.as_dataset(), pipe.map(dict), up.to_device(pipe, "cpu")):
        with pytest.raises(ValueError, match="rank=0, world_size=1"):
            next(iter(prepared(dataset)))
    for dataset in () if dispatch else (Threaded(pipe), up.to_device(Wrapper(pipe), "cpu")):
        with pytest.raises(ValueError, match="rank=0, world_size=1"):
            next(iter(prepared(dataset)))
    if dispatch:
        with pytest.raises(ValueError, match="sharding_filter"):
            next(iter(prepared(FileLister(data).sharding_filter().read_examples(ID))))
    assert on_all_ranks(ids(DataLoader(pipe, batch_size=4, num_workers=workers))) == ALL

    loader = prepared(pipe.replace(**WHOLE).as_dataset())
    first, second = ids(loader), ids(loader)
    assert on_all_ranks(first) == on_all_ranks(second) == ALL and first != second

    def stateful(split):
        dataset = up.ExamplePipe(data, ID, shuffle=True, **WHOLE).as_dataset()
        return prepared(dataset, use_stateful_dataloader=True, split_batches=split)

    if SAVES_BEHIND and workers:  # Accelerate itself raises a KeyError as it saves
        return
    if dispatch:
        loader, resumed = stateful(False), stateful(False)
        next(iter(loader))
        resumed.load_state_dict(loader.state_dict())
        with pytest.raises(ValueError, match="split_batches=True"):
            next(iter(resumed))
    loader, resumed = stateful(dispatch), stateful(dispatch)
    ids(loader)
    steps = [(ids([batch]), deepcopy(loader.state_dict())) for batch in loader]
    resumed.load_state_dict(steps[1][1])
    if not dispatch:  # Accelerate's own wrapper has no state, and is read again up to the place
        resumed.set_epoch(1)
    if SAVES_BEHIND and not dispatch:
        with pytest.raises(ValueError, match="Upgrade Accelerate"):
            next(iter(resumed))
        return
    assert ids(resumed) == [id for batch, _ in steps[2:] for id in batch], (dispatch, workers)
    assert ids(resumed) == ids(loader)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = []

    def forward(self, id):
        self.seen += id.tolist()
        return {"loss": self.weight.sum()}


def check_trainer(data, scratch, dispatch, workers):
    def train(checkpoint=None, **options):
        arguments = TrainingArguments(
            scratch,
            per_device_train_batch_size=4,
            num_train_epochs=2,
            dataloader_num_workers=workers,
            accelerator_config={"dispatch_batches": dispatch},
            save_steps=7,
            save_only_model=True,  # transformers 4 fails to load an optimizer on CPU ranks
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
            ddp_backend="gloo",
        )
        model, pipe = Model(), up.ExamplePipe(data, ID, shuffle=True, **options)
        Trainer(model, arguments, train_dataset=pipe).train(checkpoint)
        return model.seen

    with pytest.raises(ValueError, match="rank=0, world_size=1"):
        train()
    seen = train(**WHOLE)
    assert on_all_ranks(seen[:20]) == on_all_ranks(seen[20:]) == ALL and seen[:20] != seen[20:]
    rest = train(f"{scratch}/checkpoint-7", **WHOLE)
    assert rest == seen[28:], (dispatch, workers, rest, seen)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for dispatch in (True, False):
        for workers in (0, 2):
            check_accelerate(sys.argv[1], dispatch, workers)
    for dispatch in (True, False):
        for workers in (0, 2):
            check_trainer(sys.argv[1], sys.argv[2], dispatch, workers)
    print("checked")
    dist.destroy_process_group()
