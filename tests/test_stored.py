"""What an earlier release stored still opens. The samples are never regenerated; add to them."""

import gzip
import json
import os
import pickle
import shutil
import zlib
from pathlib import Path

import oracle
import pytest
from data_sets import ID, ids, numbered, pipe_over, plain

import uringpipe as up
from uringpipe.sources.tfrecord.index.scan import Scanner

SAMPLES = Path(__file__).parent / "samples"
COMBINED = {
    "zip_cycle": lambda a, b: up.zip_cycle(a, b),
    "mix": lambda a, b: up.mix([a, b], [2, 1], num_batches=9),
    "to_device": lambda a, b: up.to_device(a, "cpu"),
}


def sample_pipe(case, scratch):
    kind, options = case["data"], case["options"]
    folder = numbered(scratch / "files", [60], kind) if kind == "files" else SAMPLES / kind
    pipe = pipe_over(folder, kind, **options)
    return COMBINED[case["within"]](pipe, pipe.replace(batch_size=25)) if "within" in case else pipe


def summary(pipe):
    return [
        ids(item) if isinstance(item, tuple) and isinstance(item[0], dict) else ids([item])
        for item in pipe
    ]


@pytest.mark.parametrize(
    "line", (SAMPLES / "states-v1.jsonl").read_text().splitlines(), ids=lambda line: line[:70]
)
def test_states(tmp_path, line):
    case = json.loads(line)
    pipe = sample_pipe(case, tmp_path)
    pipe.load_state_dict(case["state"])
    assert [summary(pipe), summary(pipe)[:2]] == [case["rest"], case["next_epoch"]]


def test_an_index(tmp_path, cache, monkeypatch):
    path = shutil.copy(SAMPLES / "plain/part-00000", tmp_path)
    os.utime(path, ns=(0, 10**18))
    expected = ids(up.ExamplePipe(path, ID, shuffle="global"))
    (entry,) = cache.glob("*.v1.index")
    shutil.copy(SAMPLES / "part-00000.v1.index", entry)
    monkeypatch.delattr(Scanner, "scan")
    assert ids(up.ExamplePipe(path, ID, shuffle="global")) == expected


def test_written_records():
    for kind, decode in (("plain", bytes), ("gzip", gzip.decompress)):
        path = SAMPLES / kind / "part-00000"
        stored = list(map(oracle.parse, oracle.unframe(decode(path.read_bytes()))))
        assert plain(list(up.ExamplePipe(path))) == stored and len(stored) == 40


def check_epochs(pipes, digests):
    found = {name: zlib.crc32(repr(plain(list(pipe))).encode()) for name, pipe in pipes.items()}
    assert found == json.loads((SAMPLES / digests).read_text())


def test_objects_pickled_by_the_third_release(monkeypatch):
    monkeypatch.chdir(SAMPLES)
    check_epochs(pickle.loads((SAMPLES / "objects-0.3.pickle").read_bytes()), "objects-0.3.json")


def test_pickled_objects(monkeypatch):
    monkeypatch.chdir(SAMPLES)
    pipes, values = pickle.loads((SAMPLES / "objects-0.1.pickle").read_bytes())
    check_epochs(pipes, "objects-0.1.json")
    assert pipes["examples"].state_dict()["epoch"] == 1 and values["column"] == [b"a", b"bc"]
    assert values["stats"].records == 18 and values["options"].batch_size == 6


def test_objects_pickled_by_the_second_release(monkeypatch):
    monkeypatch.chdir(SAMPLES)
    pipes, values = pickle.loads((SAMPLES / "objects-ce00844.pickle").read_bytes())
    check_epochs(pipes, "objects-ce00844.json")
    assert values["column"] == [b"a", b"bc"] and plain(values["ragged"]) == [[0], [1, 2]]
    assert values["stats"].records == 7 and values["info"].splits == {"train": 6}
    (encoded,) = next(iter(up.ExamplePipe("tfds/toy-train.tfrecord-*")))["steps/image"]
    decoded = values["decode"]({"image": encoded})
    assert plain(values["augment"](decoded)["image"]) == plain(decoded["image"].flip(-1))
