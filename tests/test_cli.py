import gzip
import json

import numpy as np
import oracle
import pytest
import torch
from datasets import ID, flip, ids, numbered, plain, python, write
from PIL import Image

import uringpipe as up
from uringpipe.cli import main
from uringpipe.cli.bottleneck import Setting, diagnose
from uringpipe.cli.measure import Measurement
from uringpipe.pipes.passes import Stats


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        out, err = capsys.readouterr()
        assert "Traceback" not in err and "\x1b" not in out + err
        return json.loads(out) if "--json" in arguments else out or err

    return run


@pytest.fixture
def photos(tmp_path):
    for label, name in enumerate(["cat", "dög"]):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(10):
            Image.new("RGB", (40, 30), (200 * label, number, 0)).save(
                tmp_path / "photos" / name / f"{number}.png"
            )
    (tmp_path / "photos/cat/notes.txt").write_text("no image")
    return tmp_path / "photos"


def test_probe_on_its_own_sample():
    done = python("-m", "uringpipe", "probe", "--json", "--seconds=1")
    report = json.loads(done.stdout)
    assert "records/s" in done.stderr and "MB/s" in done.stderr
    assert list(report["stages"]) == ["read", "parse", "decode"] and report["records"] > 0


@pytest.mark.parametrize(
    "flags", [[], ["--workers=2", "--cold"], ["--direct", "--shuffle", "global"], ["--shuffle"]]
)
def test_probe(run, tmp_path, backend, flags):
    payloads = [oracle.example({"a": [1] * (1 + (i == 150))}) for i in range(200)]
    report = run(
        "probe",
        "--json",
        "--queue-depth=4",
        "--batch-size=7",
        *flags,
        write(tmp_path / "a", payloads),
    )
    assert (report["backend"], report["records"], report["bytes"]) == (
        backend,
        200,
        sum(map(len, payloads)),
    )
    assert (
        report["records_per_s"] == 200 / report["seconds"]
        and report["stages"]["parse"]["records"] == 200
    )


def test_probe_sweep(run, tmp_path):
    text = run(
        "probe", numbered(tmp_path / "data", [9]), "--sweep=1,4", "--plot", tmp_path / "sweep.png"
    )
    assert (
        "Bottleneck: " in text
        and "queue depth" in text
        and Image.open(tmp_path / "sweep.png").width > 500
    )


@pytest.mark.parametrize(
    ("name", "cpu_s", "stats", "later"),
    [
        ("storage", 0.2, {}, {"parse": 1.1}),
        ("read", 3.9, {}, {}),
        ("inflate", 3.9, {"bytes_read": 30}, {}),
        ("python", 1.0, {"producer_wait_s": 0.9}, {}),
        ("parse", 3.9, {}, {"parse": 5, "decode": 6}),
        ("decode", 0.2, {}, {"parse": 1, "decode": 9}),
    ],
)
def test_bottlenecks(name, cpu_s, stats, later):
    stages = {"read": Measurement(10, 100, 1, cpu_s, Stats(**{"bytes_read": 100} | stats))}
    stages |= {
        stage: Measurement(10, 100, seconds, 4 * seconds, Stats())
        for stage, seconds in later.items()
    }
    assert diagnose(stages, Setting(4, 0, False, False, "zlib")).name == name


def test_inspect_gives_features_that_read_the_data(run, tmp_path):
    odd = "it's\x1b[2J\n\"\\"
    records = [
        {odd: [b"\x1b[2J"], "n": [i] * i + [0], "x": [0.5] * 3} | ({"rare": [1]} if i else {})
        for i in range(4)
    ]
    path = write(
        tmp_path / "a",
        [oracle.example(record, {"q": [[1], [2]]}) for record in records],
        gzip.compress,
    )
    report, text = run("inspect", path, "--json"), run("inspect", path)
    assert (report["records"], report["compression"]) == (4, "gzip") and report["features"] in text
    assert (report["keys"]["n"]["length"], report["keys"]["rare"]["present"]) == ([1, 4], 0.75)
    scope = {"up": up, "torch": torch}
    exec(report["features"], scope)
    last = plain(list(up.ExamplePipe(path, scope["features"]))[-1])
    assert last == {odd: b"\x1b[2J", "n": [3, 3, 3, 0], "x": [0.5] * 3, "rare": [1], "q": [1, 2]}
    assert "RecordPipe" in run("inspect", write(tmp_path / "b", [b"plain text"]))


def test_verify_and_salvage(run, tmp_path):
    folder = numbered(tmp_path / "data", [4, 4])
    assert "8 sound records and 0 faults" in run("verify", folder)
    size = len(oracle.frames([next(iter(up.RecordPipe(folder)))]))
    flip(folder / "part-00000", size)
    packed = gzip.compress((folder / "part-00001").read_bytes()[:-1])
    (folder / "part-00001").write_bytes(packed)
    report = run("verify", folder, "--salvage", tmp_path / "out", "--json", status=1)
    assert [(fault["file"][-1], fault["record"]) for fault in report["faults"]] == [
        ("0", 1),
        ("1", 3),
    ]
    assert report["faults"][0]["offset"] == size and (folder / "part-00001").read_bytes() == packed
    assert ids(up.ExamplePipe(tmp_path / "out", ID)) == [0, 2, 3, 4, 5, 6]
    assert "overwrites nothing" in run("verify", folder, "--salvage", folder, status=2)


def test_index_and_export(run, tmp_path, cache):
    path = write(tmp_path / "a.tfrecord", [b"", b"abc"] * 400)
    assert run("index", path, "--export", tmp_path / "idx", "--json")["records"] == 800
    lines = (tmp_path / "idx/a.tfrecord.idx").read_text().splitlines()
    assert lines == [f"{35 * (i // 2) + 16 * (i % 2)} {16 + 3 * (i % 2)}" for i in range(800)]
    assert list(cache.glob("*.index"))
    assert "compressed" in run(
        "index", write(tmp_path / "b", [b"x"], gzip.compress), "--export", tmp_path, status=2
    )


def test_pack_and_preview(run, tmp_path, photos):
    report = run("pack", photos, tmp_path / "out", "--shards=3", "--json")
    records = plain(list(up.ExamplePipe(tmp_path / "out")))
    labels = [record["image/class/label"][0] for record in records]
    assert sorted(labels) == [0] * 10 + [1] * 10 != labels and len(report["shards"]) == 3
    names = json.loads((tmp_path / "out/classes.json").read_text())
    for record, label in zip(records, labels, strict=True):
        source = photos / record["image/filename"][0].decode()
        assert source.parent.name == names[label] and record["image/encoded"] == [
            source.read_bytes()
        ]
    run("inspect", tmp_path / "out", "--preview", tmp_path / "sheet.png")
    assert (np.asarray(Image.open(tmp_path / "sheet.png")) == (200, 9, 0)).all(2).any()
    assert "not empty" in run("pack", photos, tmp_path / "out", status=2)


@pytest.mark.parametrize("command", ["probe", "inspect", "verify", "index"])
def test_exit_statuses(run, tmp_path, command):
    (tmp_path / "a\x1b[2J").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "a\\x1b[2J" in run(command, tmp_path, status=1)
    assert "No such file" in run(command, tmp_path / "absent", status=2)
    run(command, write(tmp_path / "empty", []))
    with pytest.raises(SystemExit, match="2"):
        main([command, "--nonsense"])
