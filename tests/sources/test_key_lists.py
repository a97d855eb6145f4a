"""Specs with a list of keys, over records whose keys come and go in any order."""

import random

import oracle
import pytest
import torch
from data_sets import plain, write

import uringpipe as up

# Short, long, and alike but for their middles or their lengths.
STEMS = ["", "k", "feature_", "user/history/", "x" * 130]
TAILS = ["", "\0", "/embedding_mean"]
VALUES = {
    torch.float32: lambda rng: rng.randrange(-999, 999) / 8,
    torch.int64: lambda rng: (
        rng.getrandbits(rng.choice([3, 14, 28, 56, 63])) * rng.choice([1, 1, -1])
    ),
    torch.int32: lambda rng: rng.randrange(-99, 9999),
    bytes: lambda rng: rng.randbytes(rng.choice([0, 8, 130])),
}


def in_any_order(rng, record):
    """Messages that are laid end to end merge, and protobuf would choose one order."""
    entries = [oracle.example({key: values}) for key, values in record.items()]
    rng.shuffle(entries)
    if rng.random() < 0.2:
        return b"".join(entries)
    body = b"".join(map(without_header, entries))
    return b"\x0a" + varint(len(body)) + body


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def without_header(message):
    return message[next(i for i in range(1, 9) if message[i] < 128) + 1 :]


def random_keys(rng, count):
    return [f"{rng.choice(STEMS)}{n // 2}{n % 2 * '_'}{rng.choice(TAILS)}" for n in range(count)]


@pytest.mark.parametrize("dtype", VALUES, ids=str)
@pytest.mark.parametrize("read", [1, 5, 200])
def test_scalars_and_lists_in_any_order(tmp_path, dtype, read):
    rng = random.Random(read)
    keys = random_keys(rng, 400)
    scalars, lists = keys[:200], keys[200:]
    records = [
        {key: [VALUES[dtype](rng)] for key in scalars if rng.random() < 0.7}
        | {
            key: [VALUES[dtype](rng) for _ in range(rng.choice([1, 2, 5, 40]))]
            for key in lists
            if rng.random() < 0.7
        }
        for _ in range(20)
    ]
    path = write(tmp_path / "a", [in_any_order(rng, record) for record in records])
    scalars, lists = rng.sample(scalars, read), rng.sample(lists, read)
    defaults = [VALUES[dtype](rng) for _ in scalars]
    features = {
        "stacked": up.FixedLenFeature((), dtype, defaults, key=scalars),
        "first": up.FixedLenFeature((), dtype, defaults[-1], key=scalars[0]),
        "lists": up.VarLenFeature(dtype, key=lists),
    }
    expected = [
        {
            "stacked": [r.get(k, [d])[0] for k, d in zip(scalars, defaults, strict=True)],
            "first": r.get(scalars[0], defaults[-1:])[0],
            "lists": [r.get(key, []) for key in lists],
        }
        for r in records
    ]
    assert plain(list(up.ExamplePipe(path, features))) == expected
    (batch,) = up.ExamplePipe(path, features, batch_size=20)
    assert plain(batch) == {name: [record[name] for record in expected] for name in features}
    assert plain(batch["lists"].by_key()) == [r.get(key, []) for key in lists for r in records]


@pytest.mark.parametrize(
    "batched",
    [
        lambda pipe: pipe.replace(batch_size=2, transform=dict),
        lambda pipe: pipe.replace(batch_size=2, transform=dict, ragged=["x"]),
        lambda pipe: pipe.replace(batch_size=2, transform=lambda r: {"x": [x + 0 for x in r["x"]]}),
        lambda pipe: up.rebatch(pipe.replace(transform=dict), 2),
        lambda pipe: up.rebatch(pipe, 2, transform=dict),
        lambda pipe: up.rebatch(pipe, 2, lambda record: [record]),
        lambda pipe: up.rebatch(pipe, 2, [lambda record: [record], up.Batched(dict)]),
    ],
)
def test_lists_can_be_taken_by_key_after_a_transform(tmp_path, batched):
    path = write(tmp_path / "a", [oracle.example({"a": [n] * n, "b": [7]}) for n in (1, 2)])
    features = {"x": up.VarLenFeature(torch.int64, key=["a", "b"])}
    (batch,) = batched(up.ExamplePipe(path, features))
    lists = batch["x"].by_key()
    assert lists.values.tolist() == [1, 2, 2, 7, 7] and lists.lengths.tolist() == [1, 2, 1, 1]


def test_the_keys_are_the_first_axis_of_any_item(tmp_path):
    record = {"a": [1, 2], "b": [3, 4], "s": [b"ab"], "t": [b"cd"]}
    path = write(tmp_path / "a", [oracle.example(record, {"p": [[1], [2, 3]], "q": [[4]]})] * 3)
    features = {
        "pairs": up.FixedLenFeature((2,), torch.int16, [7, 8], key=("b", "a", "b")),
        "rows": up.VarLenFeature(up.FixedLenFeature((2,), torch.int64, key=["a", "b"])),
        "text": up.FixedLenFeature((), str, key=["t", "s"]),
        "raw": up.RawFeature((2,), torch.uint8, key=["s", "t"]),
        "steps": up.SequenceFeature(up.VarLenFeature(torch.int64), key=["p", "q"]),
        "one": up.FixedLenFeature((2,), torch.int64, key=["a"]),
    }
    expected = {
        "pairs": [[3, 4], [1, 2], [3, 4]],
        "rows": [[[1, 2]], [[3, 4]]],
        "text": ["cd", "ab"],
        "raw": [[97, 98], [99, 100]],
        "steps": [[[1], [2, 3]], [[4]]],
        "one": [[1, 2]],
    }
    (batch,) = up.ExamplePipe(path, features, batch_size=3)
    assert plain(batch) == {name: [value] * 3 for name, value in expected.items()}
    assert plain(list(up.ExamplePipe(path, features))) == [expected] * 3


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize(
    ("bad", "cause"),
    [(None, "'b' has no value"), ([0.5], "'b' holds floats"), ([1, 2], "'b' holds 2")],
)
def test_an_error_names_the_key_and_leaves_nothing(tmp_path, bad, cause):
    records = [{"a": [n], "b": bad if n == 1 else [-n]} for n in range(3)]
    path = write(tmp_path / "a", list(map(oracle.example, records)))
    features = {
        "lists": up.VarLenFeature(torch.int64, key=["a", "a"]),
        "x": up.FixedLenFeature((), torch.int64, key=["a", "b"]),
    }
    with pytest.raises(up.ParseError, match=f"record 1 .*key {cause}"):
        list(up.ExamplePipe(path, features))
    (batch,) = up.ExamplePipe(path, features, batch_size=3, on_error="skip")
    assert plain(batch) == {"lists": [[[0], [0]], [[2], [2]]], "x": [[0, 0], [2, -2]]}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: up.VarLenFeature(bytes, key=[]), "empty"),
        (lambda: up.VarLenFeature(bytes, key={"a", "b"}), "list of strings"),
        (lambda: up.VarLenFeature(bytes, key=["a", 1]), "list of strings"),
        (lambda: up.FixedLenFeature((), torch.int64, [1, 2], key=list("abc")), "each of 3 keys"),
        (lambda: up.ImageFeature(key=["a", "b"]), "one key"),
        (lambda: up.TensorFeature(key=["a", "b"]), "one key"),
        (lambda: up.VarLenFeature(up.ImageFeature(), key=["a"]), "its own spec"),
        (lambda: up.RawFeature((-1,), torch.uint8, key=["a"]), "its own spec"),
    ],
)
def test_wrong_lists_are_refused_at_once(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        up.ExamplePipe("x", {"x": make()})
