"""`probe` finds a cost that was planted, and leaves the pipe as it was."""

import json
import multiprocessing
import threading
import time
from dataclasses import replace

import albumentations as A
import pytest
import torch
from data_sets import KINDS, batches, numbered, pipe_over, python, wait_until
from pictures import encode, picture
from torch.utils.data import DataLoader

import uringpipe as up
from uringpipe.cli import main
from uringpipe.probing.advice import Setting, diagnose
from uringpipe.probing.trial import Trial
from uringpipe.stages.stats import Stats
from uringpipe.work import STAGES

BRIEF_S = 0.3


def burning(value, *_):
    until = time.thread_time() + 0.002
    while time.thread_time() < until:
        pass
    return value


def sleeping(value, *_):
    time.sleep(0.02)
    return value


@pytest.fixture
def data(tmp_path):
    return numbered(tmp_path / "data", [500, 500])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("stage", "make"),
    [
        ("transform", lambda data: pipe_over(data, batch_size=4, transform=burning)),
        ("expand", lambda data: up.rebatch(pipe_over(data), 4, lambda r, _: [burning(r)])),
        ("collate", lambda data: pipe_over(data, batch_size=1, collate=burning)),
    ],
)
def test_it_names_the_costly_stage(data, capsys, workers, stage, make):
    pipe = make(data)
    report = up.probe(DataLoader(pipe, None, num_workers=workers) if workers else pipe, BRIEF_S)
    assert report.bottleneck == stage and tuple(report.cpu_s) == STAGES
    assert 0.001 < report.cpu_s[stage] / report.records < 0.005
    assert capsys.readouterr().out == f"{report}\n" and f"Bottleneck: {stage} (" in str(report)


def test_the_rate_is_of_the_records_after_the_first_batch(data):
    handed_at = []

    def noted(batch):
        time.sleep(0.005 if handed_at else 0.5)
        handed_at.append(time.perf_counter())

    report = up.probe(pipe_over(data, batch_size=100).map(noted), BRIEF_S)
    ended = time.perf_counter()
    assert report.records == 100 * (len(handed_at) - 1)
    assert report.records_per_s >= report.records / (ended - handed_at[0])
    assert report.records_per_s <= report.records / (handed_at[-1] - handed_at[1])


def test_it_advises_columns_where_a_transform_takes_a_table_apart(data):
    advice = up.probe(pipe_over(data, batch_size=4, transform=burning), BRIEF_S).advice
    assert "batch_transform" in advice and "Batched(f)" in advice
    for pipe in (
        up.RecordPipe(data, batch_size=4, transform=burning),
        pipe_over(data, batch_size=1, batch_transform=burning),
    ):
        assert "Batched" not in up.probe(pipe, 0.1).advice


def test_it_tells_waiting_from_computing(data):
    report = up.probe(pipe_over(data, batch_size=2, transform=sleeping), BRIEF_S)
    assert report.bottleneck == "transform" and "It waits for" in report.advice
    assert up.probe(pipe_over(data, batch_size=2).map(sleeping), BRIEF_S).bottleneck == "python"


def test_it_says_when_the_loop_was_the_slower_side(data):
    pipe = pipe_over(data, batch_size=4, transform=lambda record: record)
    assert "If your loop takes" in str(up.probe(pipe, 0.05))
    for _ in zip(range(4), pipe, strict=False):
        time.sleep(0.3)
    assert "your loop was the slower side" in " ".join(up.probe(pipe, 0.05).lines)


@pytest.mark.parametrize(
    ("name", "words", "cpu_s", "wait_s", "more"),
    [
        ("storage", "queue_depth", {"read": 0.1}, {"read": 0.9}, {}),
        ("network", "cache_bytes", {"read": 0.1}, {"read": 0.9}, {"requests": 5}),
        ("inflate", "uncompressed", {"read": 0.1, "inflate": 1}, {"read": 0.9}, {}),
        ("parse", "features", {"read": 1, "parse": 6}, {"read": 0.9}, {}),
        ("decode", "size", {"decode": 7, "transform": 0.2}, {}, {}),
        ("augment", "steps", {"decode": 1, "augment": 3}, {"decode": 1.9}, {}),
        # Decoding costs more, but has cores to spare.
        ("transform", "num_workers=8", {"decode": 2, "transform": 1}, {"transform": 5}, {}),
        ("transform", "ImageFeature(transform=", {"decode": 1, "transform": 6}, {}, {}),
        ("read", "memory", {"read": 0.1}, {"read": 0.9}, {"busy": True}),
        ("python", "batch_size", {"parse": 0.1, "other": 7}, {}, {}),
        ("python", "batch_size", {"parse": 0.1}, {}, {}),
    ],
)
def test_the_advice_on_eight_cores(name, words, cpu_s, wait_s, more):
    none = Stats().cpu_s
    counted = {stage: cpu_s.get(stage, 0) for stage in STAGES}
    stats = Stats(cpu_s=counted, wait_s=none | wait_s, requests=more.get("requests", 0))
    trial = Trial(stats, seconds=1, first_s=0, cpu_s=sum(cpu_s.values()), workers=0, readers=1)
    trial = replace(trial, had_idle_cores="busy" not in more)
    found = diagnose(trial, Setting(cores=8, has_batches=True, has_images="decode" in cpu_s))
    assert found.name == name and words in found.advice


def _shuffled(data, **options):
    return pipe_over(data, shuffle=True, **options)


KINDS_OF_PIPE = {
    "pipe": lambda data: _shuffled(data, batch_size=50),
    "dataset": lambda data: _shuffled(data, batch_size=50).as_dataset(),
    "mix": lambda data: up.mix(
        [_shuffled(data, batch_size=9), _shuffled(data, batch_size=5).as_dataset()],
        [1, 2],
        num_batches=8,
    ),
    "rebatch": lambda data: up.rebatch(
        up.mix([_shuffled(data), _shuffled(data)], [1, 1], num_batches=None), 8, num_batches=5
    ),
    "to_device": lambda data: up.to_device(DataLoader(_shuffled(data), 50, num_workers=1), "cpu"),
}


@pytest.mark.parametrize("make", KINDS_OF_PIPE.values(), ids=KINDS_OF_PIPE)
def test_a_pass_under_way_and_the_next_are_as_without_it(data, make):
    pipe, twin = make(data), make(data)
    running, expected = iter(pipe), batches(twin)
    first = batches([next(running)])
    state, generator = pipe.state_dict(), torch.get_rng_state()
    assert up.probe(pipe, 0.05).records
    assert pipe.state_dict() == state and torch.equal(torch.get_rng_state(), generator)
    assert first + batches(running) == expected
    assert batches(pipe) == batches(twin)


def test_a_loaded_state_stays_and_no_thread_or_worker_does(data):
    pipe = _shuffled(data, batch_size=50, transform=lambda record: record)
    expected = batches(pipe.replace())
    running = iter(pipe)
    next(running)
    pipe.load_state_dict(pipe.state_dict())
    children = set(multiprocessing.active_children())
    up.probe(DataLoader(pipe, None, num_workers=2), 0.05)
    up.probe(pipe, 0.05)
    assert set(multiprocessing.active_children()) <= children
    assert wait_until(lambda: all(each.name != "uringpipe" for each in threading.enumerate()))
    assert batches(pipe) == expected[1:]


def test_a_loader_keeps_its_own_arguments(data, tmp_path):
    def start(worker):
        (tmp_path / f"worker-{worker}").touch()

    def collate(records):
        (tmp_path / f"size-{len(records)}").touch()

    pipe = pipe_over(data)
    up.probe(DataLoader(pipe, 25, num_workers=2, worker_init_fn=start, collate_fn=collate), 0.05)
    assert {path.name for path in tmp_path.glob("*-*")} == {"worker-0", "worker-1", "size-25"}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_source(tmp_path, kind):
    pipe = pipe_over(numbered(tmp_path / "data", [20], kind), kind, batch_size=4)
    assert up.probe(pipe, 0.05).records and pipe.epoch == 0


def test_other_iterables_beside_a_pipe(data):
    plain = DataLoader(range(40), 4, shuffle=True)
    grouped = DataLoader(range(40), batch_sampler=[[0, 1], [2]])
    zipped = up.zip_cycle(pipe_over(data, batch_size=50), plain, grouped, [1, 2])
    assert up.probe(zipped, 0.05).records and zipped.epoch == 0


def test_spawned_workers(data):
    loader = DataLoader(pipe_over(data), 10, num_workers=1, multiprocessing_context="spawn")
    assert up.probe(loader, 0.1).records


def test_mistakes(data):
    pipe = pipe_over(data)
    for wrong in (str(data), [pipe], pipe.as_map(), DataLoader(pipe.as_map()), range(3)):
        with pytest.raises(TypeError, match="probe takes a pipe"):
            up.probe(wrong)
    for seconds in (0, float("nan"), "5"):
        with pytest.raises(ValueError, match="seconds must be"):
            up.probe(pipe, seconds)
    with pytest.raises(ValueError, match="gives no record"):
        up.probe(pipe.replace(batch_size=2000, drop_last=True))
    with pytest.raises(ZeroDivisionError):
        up.probe(pipe.replace(transform=lambda record: 1 / 0))


def test_the_command_probes_a_pipe_from_a_module(data, tmp_path):
    (tmp_path / "job.py").write_text(
        "import time, uringpipe as up\n"
        "print('imported')\n"
        "def make():\n"
        "    return up.RecordPipe('data', transform=lambda r: time.sleep(0.01) or r)\n"
    )
    command = "-m", "uringpipe", "probe", "--pipe", "job:make", "--seconds=1", "--json"
    report = json.loads(python(*command, cwd=tmp_path).stdout)
    assert report["bottleneck"] == "transform" and report["records_per_s"] > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--pipe=no_such_job:make"], "No module named 'no_such_job'"),
        (["--pipe=math:make"], "math has no make"),
        (["--pipe=math:pi"], "math:pi: probe takes a pipe"),
        (["--pipe=math:pi", "--workers=2"], "leave out --workers"),
        (["--pipe=math:pi", "data"], "leave out FILES"),
    ],
)
def test_mistakes_in_the_command(capsys, monkeypatch, arguments, words):
    monkeypatch.syspath_prepend(".")  # so that the path is put back
    assert main(["probe", *arguments]) == 2 and words in capsys.readouterr().err


class Slow(A.ImageOnlyTransform):
    def apply(self, image, **_):
        return burning(image)


@pytest.mark.parametrize("way", ["feature", "mapper"])
def test_it_lists_the_steps_of_a_recipe(tmp_path, way):
    with up.RecordWriter(tmp_path / "a") as writer:
        for _ in range(200):
            writer.write({"image": encode(picture(24, 24))})
    recipe = A.Compose(
        [A.Resize(8, 8), A.InvertImg(), A.OneOf([Slow(p=1)], p=1), A.HorizontalFlip()]
    )
    features, transform = {"image": up.ImageFeature(transform=recipe)}, None
    if way == "mapper":
        features = {"image": up.FixedLenFeature((), bytes)}
        transform = up.vision.Decode(up.ImageFeature(transform=recipe))
    pipe = up.ExamplePipe(tmp_path / "a", features, batch_size=4, transform=transform)
    report = up.probe(pipe, BRIEF_S)
    assert f"  Python  Slow ({__name__})\n  native  HorizontalFlip\n" in str(report)
    assert report.bottleneck == "augment" and f"the step Slow ({__name__})" in report.advice
