"""What an earlier release stored still opens. The samples are never regenerated; add to them."""

import gzip
import json
import os
import pickle
import shutil
from pathlib import Path

import oracle
import pytest
import torch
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


STATES = "".join(path.read_text() for path in sorted(SAMPLES.glob("states-v*.jsonl")))


@pytest.mark.filterwarnings("ignore:With on_error")
@pytest.mark.parametrize("line", STATES.splitlines(), ids=lambda line: line[:70])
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
    shutil.rmtree(cache / "joined")
    monkeypatch.delattr(Scanner, "scan")
    assert ids(up.ExamplePipe(path, ID, shuffle="global")) == expected


def test_written_records():
    for kind, decode in (("plain", bytes), ("gzip", gzip.decompress)):
        path = SAMPLES / kind / "part-00000"
        stored = list(map(oracle.parse, oracle.unframe(decode(path.read_bytes()))))
        assert plain(list(up.ExamplePipe(path))) == stored and len(stored) == 40


class Skipped:
    """Stands in for the pipes and other programs that the older samples hold beside their data."""

    def __init__(self, *arguments):
        pass

    def __setstate__(self, state):
        self.state = state


class DataOnly(pickle.Unpickler):
    """Loads batches and specs as `pickle.load` does."""

    def find_class(self, module, name):
        is_data = module.startswith(("uringpipe.columns", "uringpipe.features"))
        if module.startswith(("uringpipe", "albumentations")) and not is_data:
            return Skipped
        if name == "getattr":
            return Skipped
        return super().find_class(module, name)


def stored_values(name):
    with open(SAMPLES / name, "rb") as file:
        return DataOnly(file).load()[1]


def test_values_pickled_by_the_first_release():
    values = stored_values("objects-0.1.pickle")
    assert values["column"] == [b"a", b"bc"] and values["ragged"].values == [b"a"]
    feature = values["feature"]
    assert feature == up.VarLenFeature(up.ImageFeature(feature.item.size, antialias=False))


def test_values_pickled_by_the_second_release():
    values = stored_values("objects-ce00844.pickle")
    assert values["column"] == [b"a", b"bc"] and plain(values["ragged"]) == [[0], [1, 2]]


def test_specs_and_a_batch_pickled_by_the_third_release():
    stored = pickle.loads((SAMPLES / "specs-and-batch-ea04596.pickle").read_bytes())
    assert plain(stored["batch"]) == {
        "column": [b"a", b"", b"bc"],
        "ragged": [[5], [6, 7]],
        "nested": [[], [[b"a", b""], [b"bc"]]],
    }
    specs = stored["specs"]
    assert specs["raw"] == up.RawFeature(("height", -1), torch.uint8, compression="zlib")
    assert specs["tensor"] == up.TensorFeature((None, 3), torch.float32)
    assert specs["sequence"] == up.SequenceFeature(up.VarLenFeature(bytes))
    assert specs["image"] == up.ImageFeature(
        (8, 6), resize=9, crop="random", flip=True, mode="gray", layout="hwc", antialias=True
    )
    readable = {name: specs[name] for name in ("fixed", "text", "varying", "origin")}
    records = list(up.ExamplePipe(SAMPLES / "plain/part-00000", readable))
    assert plain(records[3]) == {"fixed": [7, 8], "text": "none", "varying": [3], "origin": 3}


def test_specs_and_a_batch_pickled_by_the_fourth_release(tmp_path):
    stored = pickle.loads((SAMPLES / "specs-and-batch-0.4.pickle").read_bytes())
    specs = stored["specs"]
    assert specs == {
        "ids": up.IdFeature([7, 1000], vocabulary=["a", 5], default_value="", key=["c", "d"]),
        "dense": up.FixedLenFeature((), torch.float32, [0.5, 1.5], key=["e", "f"]),
        "lists": up.VarLenFeature(up.IdFeature(vocabulary=["y", "x"]), key=["g", "h"]),
        "words": up.VarLenFeature(bytes, key=["g", "h"]),
        "image": up.ImageFeature(raw=("height", 2, 3), layout="hwc"),
    }
    expected = {
        "ids": [[0, 1], [1, 265]],
        "dense": [[2.0, 1.5], [0.5, 3.0]],
        "lists": [[[1, 0], []], [[], [1]]],
        "words": [[[b"x", b"y"], []], [[], [b"x"]]],
        "image": [torch.arange(12).view(2, 2, 3).tolist()] * 2,
    }
    assert plain(stored["batch"]) == expected
    assert plain(stored["batch"]["lists"].by_key()) == [[1, 0], [], [], [1]]

    image = {"image": [bytes(range(12))], "height": [2]}
    records = [
        {"c": [b"a"], "d": [5], "e": [2.0], "g": [b"x", b"y"], **image},
        {"c": [5], "f": [3.0], "h": [b"x"], **image},
    ]
    (tmp_path / "a").write_bytes(oracle.frames(map(oracle.example, records)))
    assert plain(list(up.ExamplePipe(tmp_path / "a", specs, batch_size=2))) == [expected]
