"""A release that was never tested, or that lacks a name, is never trusted in silence."""

from functools import partial

import accelerate
import lightning
import pytest
import torchdata
from data_sets import ID, numbered
from jobs.lightning_job import LOADERS, Model, fit
from lightning.pytorch.loops.fetchers import _DataFetcher
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import uringpipe as up


@pytest.fixture
def data(tmp_path):
    return numbered(tmp_path / "data", [7, 3])


def told(recwarn):
    return [str(w.message) for w in recwarn if "never tested" in str(w.message)]


@pytest.mark.filterwarnings("always")
def test_lightning_of_another_release(data, tmp_path, monkeypatch, recwarn):
    whole = Model(data, LOADERS["dataset"], saves_in=tmp_path)
    fit(whole)
    path, done = whole.checkpoints[0]
    fit(Model(data, LOADERS["dataset"]), path)
    monkeypatch.setattr(lightning, "__version__", "2.99.1")
    fit(Model(data, LOADERS["dataset"]))
    assert not told(recwarn)
    assert fit(Model(data, LOADERS["dataset"]), path) == whole.seen[done:]
    (message,) = told(recwarn)
    assert "lightning 2.99" in message


def test_accelerate_of_another_release(data, monkeypatch, recwarn):
    monkeypatch.setattr(accelerate, "__version__", "9.0.0.dev0")
    pipe = up.ExamplePipe(data, ID)
    loader = accelerate.Accelerator(cpu=True).prepare(DataLoader(pipe, 2))
    assert len([*loader, *loader]) == 10 and not told(recwarn)
    for _ in range(2):
        pipe.set_epoch(2)
        assert len(list(accelerate.skip_first_batches(loader, 1))) == 4
    (message,) = told(recwarn)
    assert "accelerate 9.0" in message


def test_torchdata_of_another_release(data, monkeypatch):
    monkeypatch.setattr(torchdata, "__version__", "0.99.0+cpu")
    loader, resumed = (StatefulDataLoader(up.ExamplePipe(data, ID).as_dataset()) for _ in "ab")
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match=r"torchdata 0\.99"):
        assert len(list(resumed)) == 9


def test_a_prepared_loader_of_an_unknown_class(data, request):
    loader = accelerate.Accelerator(cpu=True).prepare(DataLoader(up.ExamplePipe(data, ID), 2))
    request.addfinalizer(partial(setattr, type(loader), "__name__", type(loader).__name__))
    type(loader).__name__ = "Renamed"
    with pytest.raises(RuntimeError, match=r"accelerate .* isn't recognised"):
        next(iter(loader))


@pytest.mark.parametrize("name", ["dataset", "workers"])
def test_a_name_that_is_missing_is_an_error_in_workers_too(data, monkeypatch, name):
    def setup(fetcher, loader):
        del fetcher._combined_loader
        monkeypatch.setattr(_DataFetcher, "combined_loader", loader)

    monkeypatch.setattr(_DataFetcher, "setup", setup)
    monkeypatch.setattr(_DataFetcher, "reset", lambda f: vars(f).update(length=3, done=False))
    with pytest.raises((AttributeError, RuntimeError), match="_combined_loader") as caught:
        fit(Model(data, LOADERS[name]))
    assert "uringpipe" in str(caught.getrepr())
