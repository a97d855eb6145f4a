"""Two ranks that share one model get the same batches, under torchrun."""

import sys
import warnings

import lightning
import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from data_sets import ID, ids
from jobs.lightning_job import LOADERS, Model, fit
from lightning.fabric.strategies import ModelParallelStrategy as FabricStrategy
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import FileLister

import uringpipe as up

data = sys.argv[1]
ALL = list(range(12))


def check_alike(seen):
    shares = [None, None]
    dist.all_gather_object(shares, seen)
    assert shares[0] == shares[1] and sorted(seen) == ALL, shares


def check_own_loops():
    pipe = up.ExamplePipe(data, ID, batch_size=4, shuffle=True)
    assert len(pipe) == 3
    for loader in (pipe, up.to_device(pipe, "cpu"), DataLoader(pipe, None, num_workers=2)):
        check_alike(ids(loader))


def check_fabric():
    strategy = FabricStrategy(lambda model, mesh: model, 1, 2)
    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy=strategy)
    fabric.launch()
    check_own_loops()


class Shared(Model):
    def configure_model(self):
        pass


def check_trainer():
    for name in ("dataset", "workers", "records", "to_device"):
        model = Shared(data, LOADERS[name])
        fit(model, devices=2, max_epochs=1, strategy=ModelParallelStrategy(1, 2))
        check_alike([id for batch in model.seen for id in batch])
    model = Model(data, LOADERS["dataset"])
    fit(model, devices=2, max_epochs=1, strategy="ddp")
    assert sum(map(len, model.seen)) == 6


def check_accelerate():
    config = DataLoaderConfiguration(dispatch_batches=False)
    accelerator = Accelerator(cpu=True, dataloader_config=config)
    for dimension in ("tp", "cp"):
        # Accelerate makes such a mesh only for GPUs.
        accelerator.state.device_mesh = init_device_mesh("cpu", (2,), mesh_dim_names=(dimension,))
        check_own_loops()
        pipe = up.ExamplePipe(data, ID, shuffle=True)
        check_alike(ids(accelerator.prepare(DataLoader(pipe.as_dataset(), 4))))
    try:
        list(DataLoader(FileLister(data).sharding_filter().read_examples(ID)))
    except ValueError as error:
        print("refused" if "share one model" in str(error) else error)


warnings.simplefilter("ignore")
torch.set_num_threads(1)
check_fabric()
check_trainer()
check_accelerate()
dist.destroy_process_group()
