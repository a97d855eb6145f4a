"""`uringpipe probe FILES`, which probes stand-ins for the user's pipe."""

import json

import oracle
import pytest
from data_sets import numbered, python, write
from pictures import encode, picture
from PIL import Image

import uringpipe as up
from uringpipe.cli.probe import stand_in
from uringpipe.probing.trial import Trial
from uringpipe.stages.stats import Stats


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(stand_in, "_LEAST_S", 0)
    monkeypatch.setattr(stand_in, "_LEAST_RECORDS", 1)
    monkeypatch.setattr(stand_in, "_MOST_SHARE_FOR_STARTING", 1)


def test_its_own_sample():
    done = python("-m", "uringpipe", "probe", "--json", "--seconds=1")
    report = json.loads(done.stdout)
    assert "steps/s" in done.stderr
    assert list(report["stages"]) == ["read", "parse", "decode"] and report["records"] > 0
    assert (report["bottleneck"] is None) != (report["too_small"] is None)


@pytest.mark.parametrize(
    "flags", [[], ["--workers=2", "--cold"], ["--direct", "--shuffle", "global"], ["--shuffle"]]
)
def test_each_pass_counts_every_record(run, tmp_path, monkeypatch, backend, flags):
    monkeypatch.setattr(stand_in, "STAGE_S", 600)
    flags = [*flags, "--seconds=600"]
    payloads = [oracle.example({"a": [1] * (1 + (i == 150))}) for i in range(200)]
    path = write(tmp_path / "a", payloads)
    report = run("probe", "--json", "--queue-depth=4", "--batch-size=7", *flags, path)
    assert report["backend"] == backend and report["bytes"] == sum(map(len, payloads))
    assert report["records"] == report["stages"]["parse"]["records"] == 200


def test_the_keys_of_the_json(run, tmp_path, any_size):
    report = run("probe", "--json", "--sweep=2", numbered(tmp_path / "data", [9]))
    of_a_pass = {*vars(Stats()), "bytes", "seconds", "records_per_s", "bytes_per_s"}
    of_a_pass |= {"cpu_s_by_stage", "jpegs"}
    assert set(report["stages"]["parse"]) == of_a_pass
    assert set(report["sweep"][0]) == of_a_pass | {"queue_depth"}
    assert set(report["bottleneck"]) == {"name", "evidence", "advice"}
    assert set(report) >= of_a_pass | {"mixing", "too_small", "workers", "shuffle", "crc"}
    assert report["stand_in"] is True and isinstance(report["cpu_s"], float)


def test_a_sweep_over_a_small_sample(run, tmp_path):
    plot = tmp_path / "sweep.png"
    text = run("probe", numbered(tmp_path / "data", [9]), "--sweep=1,4", "--plot", plot)
    assert "too small to show a bottleneck: it has 9 records" in text and "Bottleneck" not in text
    assert "stand-in recipe" in text and "--pipe MODULE:NAME" in text
    assert "queue depth" in text and Image.open(plot).width > 500


@pytest.mark.parametrize("workers", [0, 1])
def test_a_bad_image_does_not_hide_the_decoding(run, tmp_path, workers):
    image = encode(picture(24, 24))
    images = [image] * 120 + [image[:40]] + [image] * 9
    path = write(tmp_path / "a", [oracle.example({"image": [each]}) for each in images])
    decode = run("probe", "--json", "--workers", workers, path)["stages"]["decode"]
    assert (decode["records"], decode["skipped"]) == (129, 1)


@pytest.mark.parametrize("key", ["image/object/bbox/xmin", "keypoints", "mask", "masks"])
def test_images_are_decoded_beside_their_targets(run, tmp_path, key):
    mask = encode(picture(12, 12), "PNG", "P")
    values = {"mask": [mask], "masks": [mask, mask]}.get(key, [0.25, 0.5])
    record = oracle.example({"image": [encode(picture(24, 24))], key: values})
    decode = run("probe", "--json", write(tmp_path / "a", [record] * 4))["stages"]["decode"]
    assert (decode["records"], decode["skipped"]) == (4, 0)


def test_no_bottleneck_is_named_if_images_cannot_be_decoded(run, tmp_path, monkeypatch, any_size):
    path = write(tmp_path / "a", [oracle.example({"image": [encode(picture(24, 24))]})])

    def without_the_extra(files, features, **options):
        if features["image"] is stand_in._TRAINING_CROP:
            raise ModuleNotFoundError("install uringpipe[vision]")
        return up.ExamplePipe(files, features, **options)

    monkeypatch.setattr(stand_in, "PIPES", dict.fromkeys(stand_in.PIPES, without_the_extra))
    report = run("probe", "--json", path)
    assert report["bottleneck"] is None and "uringpipe[vision]" in report["unmeasured"]


def test_other_records_are_only_read(run, tmp_path, any_size):
    report = run("probe", "--json", write(tmp_path / "a", [b"\xff\xff"] * 5))
    assert list(report["stages"]) == ["read"] and report["bottleneck"]
    assert "no Examples" in report["unmeasured"]


@pytest.mark.parametrize(
    ("records", "size", "seconds", "workers", "reason"),
    [
        (0, 0, [1, 1], 0, "0 records"),
        (50, 10**6, [0.01, 2], 0, "50 records"),
        (10**5, 10**8, [0.02, 0.04], 0, "0.040 s"),
        (10**5, 10**8, [0.5, 0.5], 2, "0.500 s"),
        (10**5, 10**8, [0.5, 0.5], 0, None),
        (50, 10**9, [0.5, 0.5], 0, None),
        (2048, 10**7, [0.01, 2], 0, None),
    ],
)
def test_what_is_too_small_for_a_diagnosis(records, size, seconds, workers, reason):
    trials = [Trial(Stats(records=records), s, 0, s, workers, 1, bytes=size) for s in seconds]
    found = stand_in.why_too_small(*trials)
    assert reason in found if reason else found is None


def test_a_pass_that_mostly_starts_up_shows_no_bottleneck():
    trial = Trial(Stats(records=10**5), seconds=3, first_s=2, cpu_s=1, workers=0, readers=1)
    assert "starting up took 2.00 s" in stand_in.why_too_small(trial, trial)
