"""IdFeature, against the FarmHash library."""

import pickle
import random

import farmhash
import numpy as np
import oracle
import pytest
import torch
from data_sets import plain, until_error, write
from torch.utils.data import DataLoader

import uringpipe as up

LARGE = 2**63 - 1


def id_of(text, buckets, words=()):
    text = text if isinstance(text, bytes) else str(text).encode()
    if text in words:
        return words.index(text)
    return len(words) + farmhash.fingerprint64(text) % buckets


def file_of(tmp_path, records):
    return write(tmp_path / "a", [oracle.example(record) for record in records])


def test_every_length_hashes_as_farmhash_does(tmp_path):
    rng = random.Random(0)
    texts = [rng.randbytes(size) for size in [*range(300), 1000, 4096, 70_001] for _ in range(3)]
    path = file_of(tmp_path, [{"a": [text], "b": [text, text[::-1]]} for text in texts])
    features = {"a": up.IdFeature(LARGE), "b": up.VarLenFeature(up.IdFeature(1000))}
    (batch,) = up.ExamplePipe(path, features, batch_size=len(texts))
    assert batch["a"].dtype == torch.int64
    assert batch["a"].tolist() == [id_of(text, LARGE) for text in texts]
    assert plain(batch["b"]) == [[id_of(text, 1000), id_of(text[::-1], 1000)] for text in texts]


def test_the_example_in_tensorflows_manual(tmp_path):
    path = file_of(tmp_path, [{"a": [b"Hello", b"TensorFlow", b"2.x"]}])
    (record,) = up.ExamplePipe(path, {"a": up.VarLenFeature(up.IdFeature(3))})
    assert record["a"].tolist() == [0, 2, 2]


def test_an_integer_counts_as_its_decimal_text(tmp_path):
    numbers = [0, 7, 10, -1, -(2**63), 2**63 - 1, 1234567890123]
    path = file_of(tmp_path, [{"a": [number]} for number in numbers])
    spec = up.IdFeature(LARGE - 2, vocabulary=np.array([10, -1]))
    found = [int(record["a"]) for record in up.ExamplePipe(path, {"a": spec})]
    assert found == [id_of(number, LARGE - 2, [b"10", b"-1"]) for number in numbers]


@pytest.mark.parametrize("count", [1, 2, 3, 4, 1000])
def test_a_vocabulary_comes_before_the_buckets(tmp_path, count):
    words = [b"", *(b"w%d" % n for n in range(1, count))]
    texts = [b"", *(b"w%d" % n for n in range(2 * count + 3))]
    path = file_of(tmp_path, [*({"a": [text]} for text in texts), {}, {"a": None}])
    spec = up.IdFeature(5, vocabulary=(word.decode() for word in words), default_value="é")
    (batch,) = up.ExamplePipe(path, {"a": spec}, batch_size=5000)
    assert batch["a"].tolist() == [id_of(text, 5, words) for text in [*texts, "é", "é"]]


@pytest.mark.parametrize(
    ("record", "spec", "cause"),
    [
        (
            {"a": [b"z"]},
            lambda ids: ids,
            "'a' holds b'z', which isn't in the vocabulary.*buckets=1",
        ),
        ({"a": [b"x", b"z"]}, up.VarLenFeature, "holds b'z', which"),
        ({"a": [5]}, up.VarLenFeature, "holds 5, which"),
        ({"a": [0.5]}, lambda ids: ids, "holds floats, but an IdFeature"),
        ({"a": [b"x", b"x"]}, lambda ids: ids, "2 values, not one"),
        ({"b": [1]}, lambda ids: ids, "'a' is missing"),
    ],
)
def test_what_has_no_id_is_an_error(tmp_path, record, spec, cause):
    path = file_of(tmp_path, [{"a": [b"x"]}, record])
    records, error = until_error(up.ExamplePipe(path, {"a": spec(up.IdFeature(vocabulary=["x"]))}))
    assert len(records) == 1
    with pytest.raises(up.ParseError, match=f"record 1 .*{cause}"):
        raise error


def test_ids_in_a_feature_list(tmp_path):
    path = write(tmp_path / "a", [oracle.example({}, {"q": [[b"x"], [b"y"]]})])
    (record,) = up.ExamplePipe(path, {"q": up.SequenceFeature(up.IdFeature(vocabulary=["y", "x"]))})
    assert record["q"].tolist() == [1, 0]
    with pytest.raises(up.ParseError, match="step 1, holds b'y'"):
        list(up.ExamplePipe(path, {"q": up.SequenceFeature(up.IdFeature(vocabulary=["x"]))}))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: up.IdFeature(), "buckets, a vocabulary or both"),
        (lambda: up.IdFeature(vocabulary=[]), "buckets, a vocabulary or both"),
        (lambda: up.IdFeature(-1), "at least 0"),
        (lambda: up.IdFeature(1e6), "must be an integer"),
        (lambda: up.IdFeature(LARGE, vocabulary=["a"]), "at most"),
        (lambda: up.IdFeature(vocabulary="words.txt"), "splitlines"),
        (lambda: up.IdFeature(vocabulary={"a", "b"}), "order of their ids"),
        (lambda: up.IdFeature(vocabulary={"a": 1, "b": 0}), "order of their ids"),
        (lambda: up.IdFeature(1, vocabulary=["a\n", "b\n", "c"]), "line ends"),
        (lambda: up.IdFeature(1, vocabulary=b"a\r\nb\r\n".split(b"\n")), "line ends"),
        (lambda: up.IdFeature(1, vocabulary=["\ufeffa", "b"]), "byte order mark"),
        (lambda: up.IdFeature(vocabulary=[1, "1"]), "b'1' more than once"),
        (lambda: up.IdFeature(vocabulary=[0.5]), "string, bytes or an integer"),
        (lambda: up.IdFeature(vocabulary=["a"], default_value=-1), "has no id"),
        (lambda: up.IdFeature([2, 3], key=["a"]), "one for each key"),
        (lambda: up.ExamplePipe("x", {"a": up.IdFeature([2, 3])}), "one for each key"),
        (lambda: up.VarLenFeature(up.IdFeature(2, default_value="")), "takes no default"),
        (lambda: up.ParquetPipe("x", {"a": up.IdFeature(2)}), "IdFeature are for ExamplePipe"),
    ],
)
def test_a_wrong_spec_is_refused_at_once(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()


def test_ids_are_the_same_wherever_specs_work(tmp_path, backend):
    records = [{"a": [b"%d" % n], "b": [n % 3], "c": (bytes, [b"x"] * (n % 3))} for n in range(12)]
    path = file_of(tmp_path, records)
    features = {
        "one": up.IdFeature([7, 11], vocabulary=["2"], key=["a", "b"]),
        "many": up.VarLenFeature(up.IdFeature([5, 9]), key=["c", "a"]),
    }
    expected = [
        {
            "one": [id_of(n, 7, [b"2"]), id_of(n % 3, 11, [b"2"])],
            "many": [[id_of("x", 5)] * (n % 3), [id_of(n, 9)]],
        }
        for n in range(12)
    ]
    assert pickle.loads(pickle.dumps(features)) == features
    pipe = up.ExamplePipe(path, features)
    assert plain(list(pipe)) == plain(list(pickle.loads(pickle.dumps(pipe)))) == expected
    assert plain(pipe.as_map()[5]) == expected[5]
    columns = {name: [record[name] for record in expected] for name in features}
    (batch,) = DataLoader(pipe.replace(batch_size=12), batch_size=None, num_workers=1)
    (rebatched,) = up.rebatch(pipe, 12)
    assert plain(batch) == plain(rebatched) == columns
    assert plain(rebatched["many"].by_key()) == [r["many"][k] for k in (0, 1) for r in expected]
