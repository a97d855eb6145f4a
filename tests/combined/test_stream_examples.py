"""The examples of rebatch, on two ranks, killed and resumed."""

import importlib

import pytest
import torch
from data_sets import ROOT, numbered, on_two_ranks, python

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("name", ["packed_language_model", "episode_windows", "click_model"])
def test_a_killed_job_resumes_to_the_same_batches(tmp_path, monkeypatch, name):
    launch = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    job = (EXAMPLES / f"{name}.py", tmp_path)
    killed = python(*launch, "--nproc-per-node=2", *job, "--die-after=18", check=False)
    assert "SIGKILL" in killed.stderr and not killed.stdout, killed.stderr
    resumed = on_two_ranks(*job)

    monkeypatch.syspath_prepend(EXAMPLES)
    example, uninterrupted = importlib.import_module(name), [0, 0]
    for rank in range(2):
        batches = example.make_batches(tmp_path / "data", rank=rank, world_size=2)
        for batch in (*batches, *batches, *batches):
            uninterrupted[rank] = example.checkpointed.checksum(batch, uninterrupted[rank])
    assert len(set(uninterrupted)) == 2
    assert resumed == f"steps 16 to 30; each rank's checksum of all batches: {uninterrupted}\n"


def test_the_click_model_learns_from_a_sample_that_is_weighted_back(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("click_model")
    example.generate(tmp_path)
    torch.manual_seed(0)
    model, pipe = example.Model(), example.make_batches(tmp_path)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    batches = [batch for _ in range(6) for batch in pipe]
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = model(batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert sum(losses[-10:]) < 0.7 * sum(losses[:10])
    clicked, weight = (torch.cat([b[name] for b in batches]) for name in ("clicked", "weight"))
    assert clicked.float().mean() > 0.25
    assert float(weight[clicked].sum() / weight.sum()) == pytest.approx(0.107, abs=0.02)


def test_the_trainer_takes_single_items_and_resumes_without_replaying(tmp_path):
    job, data = ROOT / "tests/jobs/trainer_stream_job.py", numbered(tmp_path / "data", [33, 7])
    assert on_two_ranks(job, data, tmp_path / "scratch").count("checked") == 2
