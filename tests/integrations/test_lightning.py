"""Lightning, restored from a checkpoint at every step."""

import oracle
import pytest
import torch
from data_sets import ID, ROOT, Threaded, Wrapper, flat, numbered, on_two_ranks, write
from jobs.lightning_job import EPOCHS, LOADERS, Model, check_restores, fit
from lightning.pytorch.utilities.data import extract_batch_size
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import FileLister
from torchdata.stateful_dataloader import StatefulDataLoader

import uringpipe as up

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture
def data(tmp_path):
    return numbered(tmp_path / "data", [7, 3])


@pytest.mark.parametrize("numbers_epoch", [False, True])
@pytest.mark.parametrize("name", sorted(set(LOADERS) - {"unindexed"}))
def test_every_checkpoint_restores_exactly(data, tmp_path, name, numbers_epoch):
    seen = check_restores(data, tmp_path, LOADERS[name], numbers_epoch)
    epochs = [flat(seen[first : first + 3]) for first in range(0, 3 * EPOCHS, 3)]
    assert epochs[0] != epochs[1] != epochs[2]
    assert name == "mix" or [sorted(epoch) for epoch in epochs] == [[*range(10)]] * EPOCHS


@pytest.mark.parametrize("name", ["dataset", "workers", "persistent", "stateful workers"])
@pytest.mark.parametrize(
    "options",
    [
        {"max_steps": 9},
        {"limit_train_batches": 2},
        {"limit_val_batches": 0},
        {"limit_val_batches": 0, "max_steps": 9},
        {"check_val_every_n_epoch": 2, "max_steps": 9},
        {"val_check_interval": 1},
        {"reload_dataloaders_every_n_epochs": 1},
    ],
    ids=str,
)
def test_other_ways_to_run(data, tmp_path, name, options):
    seen = check_restores(data, tmp_path, LOADERS[name], **options)
    assert len({tuple(batch) for batch in seen[:: len(seen) // EPOCHS]}) == EPOCHS


@pytest.mark.parametrize("name", ["dataset", "workers"])
def test_numbering_by_current_epoch(data, tmp_path, name):
    check_restores(data, tmp_path, LOADERS[name], "shown")


@pytest.mark.parametrize("name", ["dataset", "loader"])
def test_a_restored_job_is_restored_again(data, tmp_path, name):
    whole = Model(data, LOADERS[name], saves_in=tmp_path)
    fit(whole)
    (path, done), again = whole.checkpoints[0], tmp_path / "again"
    restored = Model(data, LOADERS[name], saves_in=again)
    fit(restored, path)
    assert len(restored.checkpoints) >= 3
    for path, more in restored.checkpoints:
        assert fit(Model(data, LOADERS[name]), path) == whole.seen[done + more :], path.name


@pytest.mark.parametrize("step", [0, 3, 4])
def test_a_checkpoint_from_the_middle_of_a_step(data, tmp_path, step):
    class Interrupted(Model):
        def on_train_batch_start(self, *_):
            if len(self.seen) == step:
                self.trainer.save_checkpoint(tmp_path / "step.ckpt")

    seen = fit(Interrupted(data, LOADERS["dataset"]))
    assert fit(Model(data, LOADERS["dataset"]), tmp_path / "step.ckpt") == seen[step:]


def test_a_wrapper_that_iterates_on_a_thread(data, tmp_path):
    def threaded(pipe):
        return DataLoader(Threaded(pipe), batch_size=None)

    whole = Model(data, threaded, saves_in=tmp_path)
    fit(whole)
    with pytest.raises(ValueError, match="as_dataset"):
        fit(Model(data, threaded), whole.checkpoints[0][0])
    assert fit(Model(data, threaded), whole.checkpoints[-1][0]) == whole.seen[6:]


def test_a_pipe_without_a_length_is_read_ahead(data, tmp_path):
    check_restores(data, tmp_path, LOADERS["unindexed"], max_steps=9)


def test_a_batch_that_was_looked_at_before_the_fit(data, tmp_path):
    def peeked(pipe):
        next(iter(pipe))
        return DataLoader(pipe, batch_size=None)

    check_restores(data, tmp_path, peeked)


def test_spawned_workers(data, tmp_path):
    def spawned(pipe):
        options = {"multiprocessing_context": "spawn", "persistent_workers": True}
        return DataLoader(pipe, batch_size=None, num_workers=1, **options)

    whole = Model(data, LOADERS["loader"], saves_in=tmp_path)
    fit(whole)
    expected = fit(Model(data, LOADERS["dataset"]))[4:]
    assert fit(Model(data, spawned), whole.checkpoints[0][0]) == expected


def test_a_place_that_cant_be_worked_out_is_refused(data, tmp_path):
    def filtered(pipe):
        return DataLoader(pipe.filter(bool), batch_size=None)

    def restarted(pipe):
        pipe.load_state_dict(pipe.state_dict())
        return DataLoader(pipe.filter(bool), batch_size=None)

    whole = Model(data, filtered, saves_in=tmp_path)
    fit(whole)
    (first, _), *_, (last, done) = whole.checkpoints
    with pytest.raises(ValueError, match=r"as_dataset.*load_state_dict"):
        fit(Model(data, filtered), first)
    assert fit(Model(data, filtered), last) == whole.seen[done:]
    assert fit(Model(data, restarted, numbers_epoch=True), first)[:3] == whole.seen[3:6]


def test_two_ranks(tmp_path):
    job, data = ROOT / "tests/jobs/lightning_job.py", numbered(tmp_path / "data", [12, 7])
    assert on_two_ranks(job, data, tmp_path).count("True") == 2


def test_the_size_of_a_batch_is_guessed_right(data, recwarn):
    up.ExamplePipe(data)  # Lightning was imported after uringpipe, and no pass has run
    ragged = up.Ragged(torch.arange(9), torch.tensor([0, 7, 8, 9]))
    texts = up.BytesColumn([b"ab", b"c", b""])
    for batch in (ragged, texts, {"r": ragged, "t": texts, "label": torch.ones(3)}):
        assert extract_batch_size(batch) == 3
    assert not recwarn and list(texts) == [b"ab", b"c", b""]


def test_a_column_gives_its_rows_whoever_asks():
    def _extract_batch_size(column):
        return [len(row) for row in column]

    assert _extract_batch_size(up.Ragged(torch.arange(9), torch.tensor([0, 7, 9]))) == [7, 2]
    assert _extract_batch_size(up.BytesColumn([b"abc", b""])) == [3, 0]


def test_a_data_set_that_never_asks_for_its_pipes_length(data, tmp_path):
    class Sized(Wrapper):
        def __len__(self):
            return 3

        def state_dict(self):
            return self.pipe.state_dict()

        def load_state_dict(self, state):
            self.pipe.load_state_dict(state)

    check_restores(
        data, tmp_path, lambda pipe: StatefulDataLoader(Sized(pipe), None, num_workers=1)
    )


def test_skipped_records_dont_move_a_restored_place(tmp_path):
    payloads = [b"\xff" if id % 4 == 1 else oracle.example({"id": [id]}) for id in range(24)]
    path = write(tmp_path / "data", payloads)

    def skipping(pipe):
        return DataLoader(pipe.replace(batch_size=None, on_error="skip"), 3)

    check_restores(path, tmp_path, skipping, limit_train_batches=4, limit_val_batches=0)


def test_a_pipe_over_a_datapipe_doesnt_begin_an_epoch_again(data, tmp_path):
    def streamed(pipe):
        return DataLoader(FileLister(str(data)).read_examples(ID), 4)

    whole = Model(data, streamed, saves_in=tmp_path)
    fit(whole)
    with pytest.raises(ValueError, match="shard=True"):
        fit(Model(data, streamed), whole.checkpoints[0][0])


@pytest.mark.parametrize(
    "other", [LOADERS["workers"], lambda pipe: DataLoader(pipe.replace(batch_size=2), None)]
)
def test_a_count_of_batches_holds_only_for_the_same_loader(data, tmp_path, other):
    whole = Model(data, LOADERS["loader"], saves_in=tmp_path)
    fit(whole)
    with pytest.raises(ValueError, match=r"no longer those.*as_dataset"):
        fit(Model(data, other), whole.checkpoints[0][0])
    assert sorted(flat(fit(Model(data, other), whole.checkpoints[-1][0]))) == [*range(10)]
