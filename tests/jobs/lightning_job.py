"""Trains under Lightning, saving at every step, and restores. It also runs under torchrun."""

import logging
import re
import sys
import warnings
from itertools import product
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import uringpipe as up

ID = {"id": up.FixedLenFeature((), torch.int64)}
EPOCHS = 3

LOADERS = {
    "dataset": lambda pipe: pipe.as_dataset(),
    "pipe": lambda pipe: pipe,
    "unindexed": lambda pipe: pipe.replace(index=False).as_dataset(),
    "to_device": lambda pipe: up.to_device(pipe, "cpu"),
    "mix": lambda pipe: up.mix([pipe, pipe.replace(seed=1)], [1, 1], num_batches=3).as_dataset(),
    "loader": lambda pipe: DataLoader(pipe, batch_size=None),
    "workers": lambda pipe: DataLoader(pipe, batch_size=None, num_workers=2),
    "persistent": lambda pipe: DataLoader(
        pipe.as_dataset(), batch_size=None, num_workers=2, persistent_workers=True
    ),
    "records": lambda pipe: DataLoader(pipe.replace(batch_size=None).map(dict), 4, num_workers=2),
    "stateful": lambda pipe: StatefulDataLoader(pipe.replace(batch_size=None).as_dataset(), 4),
    "stateful datapipe": lambda pipe: StatefulDataLoader(pipe, batch_size=None),
    "stateful workers": lambda pipe: StatefulDataLoader(
        pipe.replace(batch_size=None).as_dataset(), 4, num_workers=2
    ),
    "stateful persistent": lambda pipe: StatefulDataLoader(
        pipe.as_dataset(), batch_size=None, num_workers=2, persistent_workers=True
    ),
}


class Model(lightning.LightningModule):
    def __init__(self, data, make_loader, numbers_epoch=False, saves_in=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.data, self.make_loader = data, make_loader
        self.numbers_epoch, self.saves_in = numbers_epoch, saves_in
        self.seen, self.checkpoints = [], []

    def train_dataloader(self):
        pipe = up.ExamplePipe(self.data, ID, batch_size=4, shuffle=True)
        if self.numbers_epoch:
            processed = self.trainer.fit_loop.epoch_progress.current.processed
            pipe.set_epoch(self.current_epoch if self.numbers_epoch == "shown" else processed)
        return self.make_loader(pipe)

    def val_dataloader(self):
        return up.ExamplePipe(self.data, ID, batch_size=99).as_dataset()

    def training_step(self, batch):
        self.seen.append(batch["id"].tolist())
        return self.weight.sum()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def save(self, moment):
        if self.saves_in and self.current_epoch == 1:
            path = Path(self.saves_in, f"{moment}-{len(self.seen)}.ckpt")
            self.trainer.save_checkpoint(path)
            self.checkpoints.append((path, len(self.seen)))

    def on_train_batch_end(self, *_):
        self.save("batch")

    def on_validation_end(self):
        self.save("validation")

    def on_train_epoch_end(self):
        self.save("epoch")


def fit(model, checkpoint=None, **options):
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    limit = {} if "max_steps" in options else {"max_epochs": EPOCHS}
    options = {"num_sanity_val_steps": 0, **dict.fromkeys(quiet, False), **limit, **options}
    lightning.Trainer(accelerator="cpu", **options).fit(model, ckpt_path=checkpoint)
    return model.seen


def check_restores(data, scratch, make_loader, numbers_epoch=False, **options):
    """Returns the batches of an uninterrupted run, which every restored one must go on with."""
    whole = Model(data, make_loader, numbers_epoch, scratch)
    fit(whole, **options)
    assert len(whole.checkpoints) > 2
    for path, done in whole.checkpoints:
        rest = fit(Model(data, make_loader, numbers_epoch), path, **options)
        assert rest == whole.seen[done:], (path.name, rest, whole.seen[done:])
    return whole.seen


def check_each_ranks_state(data, scratch, **ranks):
    """Runs the manual's callback. With it, no rank makes the run's earlier items again."""
    manual, names = Path(__file__).parents[2].joinpath("docs/frameworks.md").read_text(), {}
    exec(re.search(r'several ranks"\n(.*?)```', manual, re.DOTALL)[1], names)
    expanded = []

    def expand(record):
        expanded.append(record)
        return [record]

    def stream(pipe):
        return up.rebatch(pipe.replace(batch_size=None), 20, expand, num_batches=3).as_dataset()

    whole = Model(data, stream, saves_in=scratch)
    fit(whole, callbacks=[names["EachRanksState"]()], **ranks)
    for (path, done), recalls in product(whole.checkpoints[1:3], (True, False)):
        expanded.clear()
        callbacks = [names["EachRanksState"]()] if recalls else []
        rest = fit(Model(data, stream), path, callbacks=callbacks, **ranks)
        again = len(expanded) - 20 * len(rest)
        assert rest == whole.seen[done:]
        assert again < 40 if recalls or not dist.get_rank() else again >= 20 * done, again


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    data, scratch = sys.argv[1:]
    ranks = {"devices": 2, "strategy": "ddp"}
    for name, numbers_epoch in (("dataset", False), ("dataset", True), ("stateful workers", False)):
        shares = [None, None]
        seen = check_restores(data, scratch, LOADERS[name], numbers_epoch, **ranks)
        dist.all_gather_object(shares, seen)
        steps = len(seen) // EPOCHS
        for first in range(0, len(seen), steps):
            epoch = [
                id for share in shares for batch in share[first : first + steps] for id in batch
            ]
            assert sorted(epoch) == list(range(19)), (name, epoch)
    check_each_ranks_state(data, scratch, **ranks)
    try:
        fit(Model(data, lambda pipe: DataLoader(pipe.replace(batch_size=None), 9)), **ranks)
    except ValueError as error:
        print("refused:", "drop_last=True" in str(error))
    dist.destroy_process_group()
