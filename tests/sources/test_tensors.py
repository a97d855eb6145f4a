"""Text, tensors in bytes values, and origins."""

import json
import math
import pickle
import struct
import zlib

import numpy as np
import oracle
import pytest
import torch
from data_sets import plain, until_error, write
from hypothesis import given, settings
from hypothesis import strategies as st
from tensor_protos import NUMBERS, field, serialized, varint
from torch.utils.data import DataLoader

import uringpipe as up

INT = up.FixedLenFeature((), torch.int64)


@pytest.fixture
def read(tmp_path):
    def read(records, features, **options):
        payloads = [r if isinstance(r, bytes) else oracle.example(r) for r in records]
        return up.ExamplePipe(write(tmp_path / "records", payloads), features, **options)

    return read


def int16s(*values):
    return np.array(values, "<i2").tobytes()


def test_text(read, backend):
    records = [
        oracle.example({"a": ["né ✓".encode()], "b": [b"x", b""], "c": [b"1"]}, {"d": [[b"s"]]}),
        oracle.example({"b": [b"y", b"z"]}, {"d": []}),
    ]
    features = {
        "a": up.FixedLenFeature((), str, "\N{SNOWMAN}"),
        "b": up.FixedLenFeature((2, 1), str),
        "c": up.VarLenFeature(str),
        "d": up.SequenceFeature(str),
    }
    expected = [
        {"a": "né ✓", "b": [["x"], [""]], "c": ["1"], "d": ["s"]},
        {"a": "\N{SNOWMAN}", "b": [["y"], ["z"]], "c": [], "d": []},
    ]
    assert list(read(records, features)) == expected
    (batch,) = read(records, features, batch_size=2)
    assert batch["a"] == ["né ✓", "\N{SNOWMAN}"] and isinstance(batch["c"], up.Ragged)
    assert plain(batch) == {name: [record[name] for record in expected] for name in features}


@pytest.mark.filterwarnings("ignore:Skipped")
def test_text_is_what_python_takes_for_utf8(read):
    edges = bytes.fromhex("00 7f 80 8f 90 9f a0 bf c0 c1 c2 df e0 ed ef f0 f4 f5 f8 ff")
    rng = np.random.default_rng(0)
    values = [bytes([a, b]) + b"\x80" * n for a in edges for b in edges for n in range(3)]
    values = [b"x" * rng.integers(10) + value + b"y" * rng.integers(2) * 9 for value in values]
    pipe = read([{"a": [v]} for v in values], {"a": up.FixedLenFeature((), str)}, on_error="skip")
    sound = [v.decode() for v in values if v.decode(errors="ignore").encode() == v]
    assert [record["a"] for record in pipe] == sound and 30 < len(sound) < 500


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_raw_shapes_that_vary(read, backend, inflate, compression):
    pack = zlib.compress if compression else bytes
    images = [
        np.arange(h * w * 2, dtype="<i2").reshape(h, w, 2) for h, w in [(2, 3), (0, 2), (90, 70)]
    ]
    records = [
        {"x": [pack(image.tobytes())], "h": [image.shape[0]], "stored w": [image.shape[1]]}
        for image in images
    ]
    shapes = {"rows": (-1, 2), "planes": (2, -1), "named": ("h", "w", 2), "both": ("h", -1)}
    features = {n: up.RawFeature(s, torch.int16, "x", compression) for n, s in shapes.items()}
    features["w"] = up.FixedLenFeature((), torch.int32, key="stored w")
    expected = [
        {
            "rows": image.reshape(-1, 2).tolist(),
            "planes": image.reshape(2, -1).tolist(),
            "named": image.tolist(),
            "both": image.reshape(len(image), image.shape[1] * 2).tolist(),
            "w": image.shape[1],
        }
        for image in images
    ]
    singles = list(read(records, features))
    assert plain(singles) == expected and singles[1]["named"].shape == (0, 2, 2)
    assert len(pickle.dumps(singles[0])) < 4000
    (batch,) = read(records, features, batch_size=3)
    assert plain(batch) == {name: [record[name] for record in expected] for name in features}
    assert [type(batch[name]) for name in shapes] == [up.Ragged, list, list, list]
    (batch,) = read(records, features, batch_size=3, transform=lambda record, rng: record)
    assert [type(batch[name]) for name in shapes] == [up.Ragged, list, list, list]


def test_single_records_are_grouped_by_their_inflated_size(read):
    spec = up.RawFeature((1 << 18,), torch.uint8, compression="zlib")
    records = [{"x": [zlib.compress(bytes(1 << 18))]}] * 100
    pipe = read(records, {"x": spec}, channel_bytes=4 << 20, threads=2)
    assert sum(1 for _ in pipe) == 100 and pipe.stats().max_channel_bytes < 8 << 20


def test_tensors_inside_lists(read, backend):
    values = [int16s(1, 2), int16s(3, 4, 5, 6)]
    records = [
        oracle.example(
            {"x": values, "n": [2, 4], "one": [2], "z": [zlib.compress(values[0])] * 3},
            {"steps": [[serialized(np.int16([7]))], [serialized(np.int16([8]))]]},
        ),
        oracle.example({"one": [2]}, {"steps": []}),
    ]
    features = {
        "each": up.VarLenFeature(up.RawFeature(("n",), torch.int16), "x"),
        "all": up.VarLenFeature(up.RawFeature(("one", -1), torch.int16), "x"),
        "z": up.VarLenFeature(up.RawFeature((2,), torch.int16, compression="zlib")),
        "steps": up.SequenceFeature(up.TensorFeature((1,), torch.int16)),
    }
    first, second = read(records, features)
    assert plain(first) == {
        "each": [[1, 2], [3, 4, 5, 6]],
        "all": [[[1], [2]], [[3, 4], [5, 6]]],
        "z": [[1, 2]] * 3,
        "steps": [[7], [8]],
    }
    assert second["z"].shape == (0, 2) and second["steps"].shape == (0, 1)
    (batch,) = read(records, features, batch_size=2)
    assert plain(batch) == {name: plain([first[name], second[name]]) for name in features}


@settings(max_examples=60)
@given(data=st.data())
def test_serialized_tensors(tmp_path_factory, data):
    dtype = data.draw(st.sampled_from(sorted(set(NUMBERS) - {"string"})))
    shape = tuple(data.draw(st.lists(st.integers(0, 3), max_size=3)))
    rng, count = np.random.default_rng(len(shape)), math.prod(shape)
    arrays = [rng.integers(-100, 100, count).astype(dtype) for _ in range(3)]
    listed = data.draw(st.integers(0, count))
    arrays[1][listed:] = arrays[1][listed - 1] if listed else 0
    arrays = [array.reshape(shape) for array in arrays]
    values = [
        serialized(arrays[0]),
        serialized(arrays[1], listed),
        serialized(arrays[2], count, packed=False),
    ]
    path = write(tmp_path_factory.mktemp("t") / "r", [oracle.example({"x": [v]}) for v in values])
    expected = torch.from_numpy(np.stack(arrays))
    features = {
        "any": up.TensorFeature(key="x"),
        "typed": up.TensorFeature([None] * len(shape) or None, expected.dtype, "x"),
        "shaped": up.TensorFeature(shape, key="x"),
        "whole": up.TensorFeature(shape, expected.dtype, "x"),
    }
    (batch,) = up.ExamplePipe(path, features, batch_size=3)
    assert [type(column) for column in batch.values()] == [list, list, torch.Tensor, torch.Tensor]
    for name, column in batch.items():
        for rows in (column, [record[name] for record in up.ExamplePipe(path, features)]):
            found = torch.stack(list(rows))
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            assert found.tolist() == expected.tolist()


def test_tensors_of_strings_and_of_mixed_dtypes(read):
    strings = np.array([[b"a", b""], [b"xyz", b"xyz"]], object)
    arrays = [np.uint8([[1, 2], [3, 4]]), np.float64([[1, 2], [3, 4]]), strings]
    records = [{"x": [serialized(array, 3 if array is strings else None)]} for array in arrays]
    for spec in (up.TensorFeature(), up.TensorFeature((2, 2))):
        found = [record["x"] for record in read(records, {"x": spec})]
        assert plain(found) == plain(arrays) and found[1].dtype == torch.float64
    with pytest.raises(
        up.ParseError, match=r"record 1 .*torch.float64 here and one of torch.uint8"
    ):
        list(read(records, {"x": up.TensorFeature((2, 2))}, batch_size=3))


def test_what_tensorflow_serialized(corpus_folder):
    expected = json.loads((corpus_folder / "tfds/expected.json").read_text())["serialized_tensors"]
    features = dict.fromkeys(expected, up.TensorFeature())
    record, *_ = up.ExamplePipe(corpus_folder / "tfds/serialized_tensors.tfrecord", features)
    assert expected == {
        name: {"dtype": str(t.dtype)[6:], "shape": list(t.shape), "values": t.tolist()}
        for name, t in record.items()
    }


def proto(number, shape, *more):
    axes = b"".join(field(2, b"\x08" + varint(size)) for size in shape)
    return b"\x08" + varint(number) + field(2, axes) + b"".join(more)


PAIR = int16s(1, 2)
ZLIB = {"dtype": torch.int16, "compression": "zlib"}
TENSOR = serialized(np.int16([1, 2]))
TOO_LARGE = "would make the record's tensors take more than max_record_bytes=5000"
NO_TENSOR = "is not a tensor that tf.io.serialize_tensor wrote"
MISFIT = r"elements don't fit its shape \(2,\)"


@pytest.mark.parametrize(
    ("spec", "sound", "bad", "message"),
    [
        (up.FixedLenFeature((), str), b"a", b"ab\xff", "not UTF-8 text, from its byte 2 on"),
        (up.RawFeature((-1, 2), torch.int16), PAIR, bytes(6), "6 bytes.* a multiple of 4"),
        *(
            (up.RawFeature(("n",), torch.int16), PAIR, {"x": [PAIR], **sizes}, message)
            for sizes, message in [
                ({"n": [3]}, r"4 bytes, but shape \('n',\), here \(3,\), of torch.int16 takes 6"),
                ({"n": [-2]}, "key 'n', which holds the negative number -2"),
                ({"n": [2, 2]}, "key 'n', which holds 2 values"),
                ({}, "key 'n', which is missing"),
                ({"n": [2.0]}, "key 'n' holds floats, so it can't give a size"),
                ({"n": [2**62]}, TOO_LARGE),
            ]
        ),
        *(
            (up.RawFeature(shape, **ZLIB), zlib.compress(PAIR), bad, message)
            for shape, bad, message in [
                ((2,), zlib.compress(bytes(2)), "inflates to 2 bytes"),
                ((2,), zlib.compress(bytes(10**6)), "inflates to more than 4 bytes"),
                ((-1,), zlib.compress(bytes(10**6)), TOO_LARGE),
                ((2,), zlib.compress(PAIR)[:-1], "not a whole, sound zlib stream"),
                ((-1,), zlib.compress(PAIR)[:-1] + b"?", "not a whole, sound zlib stream"),
                ((-1,), zlib.compress(PAIR) + b"?", "not a whole, sound zlib stream"),
                ((-1,), b"", "not a whole, sound zlib stream"),
            ]
        ),
        *(
            (up.TensorFeature(*spec), TENSOR, bad, message)
            for spec, bad, message in [
                ((), b"", NO_TENSOR),
                ((), TENSOR[:-1], NO_TENSOR),
                ((), proto(5, [2**64 - 1]), NO_TENSOR),
                ((), proto(5, [1] * 33), NO_TENSOR),
                ((), proto(21, []), "dtype number 21"),
                ((), proto(5, [2**40, 2**40]), TOO_LARGE),
                ((), proto(5, [0, 2**40, 2**40]), TOO_LARGE),
                ((), proto(5, [2501], field(7, b"\x01")), TOO_LARGE),
                ((), proto(7, [100], field(8, bytes(100))), TOO_LARGE),
                ((), proto(5, [2], field(4, bytes(3))), MISFIT),
                ((), proto(5, [2], field(7, bytes(3))), MISFIT),
                ((), proto(8, [2], field(9, struct.pack("<f", 1))), MISFIT),
                ((), proto(7, [2], field(8, b"a") * 3), MISFIT),
                (([2],), proto(5, [3]), r"shape \(3,\), but \(2,\) was asked for"),
                (([-1],), proto(5, [1, 2]), r"shape \(1, 2\), but \(-1,\) was asked for"),
                ((None, torch.int16), proto(1, []), "torch.float32, but torch.int16 was asked"),
                ((), {"x": [TENSOR, TENSOR]}, "holds 2 values, not one"),
            ]
        ),
        (
            up.VarLenFeature(up.TensorFeature()),
            TENSOR,
            {"x": [proto(5, [1500])] * 2},
            f"value 1, {TOO_LARGE}",
        ),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_bad_value_is_named_and_costs_only_its_record(read, spec, sound, bad, message):
    records = [{"x": [sound], "n": [2]}, {"x": [bad]} if isinstance(bad, bytes) else bad]
    records = [
        {**record, "id": [i], "t": [TENSOR]} for i, record in enumerate(records + records[:1])
    ]
    # The tuple is torchdata's kind of spec, for which every feature is also listed as it is stored.
    features = {"t": up.TensorFeature(), "x": spec, "id": (None, None)}
    items, error = until_error(read(records, features, max_record_bytes=5000))
    assert len(items) == 1 and isinstance(error, up.ParseError)
    with pytest.raises(up.ParseError, match=f"records: record 1 at byte offset .*{message}"):
        raise error
    with pytest.warns(UserWarning, match="Skipped"):
        (batch,) = read(records, features, max_record_bytes=5000, on_error="skip", batch_size=3)
    assert plain(batch) == {"t": [[1, 2]] * 2, "x": plain([items[0]["x"]] * 2), "id": [[0], [2]]}


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: up.RawFeature((-1, -1), torch.uint8), ValueError),
        (lambda: up.RawFeature((-1, 0), torch.uint8), ValueError),
        (lambda: up.RawFeature("height", torch.uint8), TypeError),
        (lambda: up.RawFeature((1,) * 33, torch.uint8), ValueError),
        (lambda: up.RawFeature((1,), torch.uint8, compression="gzip"), ValueError),
        (lambda: up.TensorFeature((1.5,)), TypeError),
        (lambda: up.TensorFeature(dtype=np.float32), TypeError),
        (lambda: up.FixedLenFeature((), str, b"\xff"), ValueError),
        (lambda: up.OriginFeature("file"), ValueError),
        (lambda: up.VarLenFeature(up.OriginFeature()), TypeError),
    ],
)
def test_bad_specs(make, error):
    with pytest.raises(error):
        make()


def test_origins(tmp_path, backend):
    payloads = [oracle.example({"id": [i], "padding": [bytes(i)]}) for i in range(7)]
    files = {"a": payloads[:3], "b": payloads[3:]}
    expected = [
        {"at": len(oracle.frames(part[:i])), "path": str(write(tmp_path / name, part))}
        for name, part in files.items()
        for i in range(len(part))
    ]
    expected = [{"n": i, "id": i, **origin} for i, origin in enumerate(expected)]
    origins = {"at": up.OriginFeature("offset"), "path": up.OriginFeature("path")}
    pipe = up.ExamplePipe(tmp_path, {"n": up.OriginFeature(), "id": INT, **origins})
    assert plain(list(pipe)) == expected and list(next(iter(pipe))) == list(expected[0])
    assert plain(list(pipe.replace(records=[5, 1]))) == [expected[5], expected[1]]
    assert plain(pipe.as_map()[4]) == expected[4]
    (batch,) = pipe.replace(batch_size=7, shuffle=True)
    assert plain(batch) == {k: [expected[i][k] for i in batch["id"]] for k in expected[0]}
    alone = up.ExamplePipe(tmp_path, {"n": up.OriginFeature()}, batch_size=7)
    assert plain(list(alone)) == [{"n": list(range(7))}]


@pytest.mark.parametrize("batch_size", [None, 2])
def test_through_a_loader_with_workers(read, batch_size):
    records = [{"x": [serialized(np.int16([i, i]))], "s": [b"%d" % i]} for i in range(4)]
    features = {"x": up.TensorFeature(), "s": up.FixedLenFeature((), str), "n": up.OriginFeature()}
    pipe = read(records, features, batch_size=batch_size)
    loader = DataLoader(pipe, None if batch_size else 2, num_workers=2)
    rows = [row for batch in loader for row in zip(*plain(batch).values(), strict=True)]
    assert sorted(rows) == [([i, i], str(i), i) for i in range(4)]


def test_a_key_that_lists_the_whole_shape(read):
    arrays = [np.arange(24, dtype=np.int16).reshape(shape) for shape in [(2, 3, 4), (24,), (6, 4)]]
    records = [{"x": [array.tobytes()], "x/shape": [*array.shape]} for array in arrays]
    features = {"x": up.RawFeature("x/shape", torch.int16)}
    (batch,) = read(records, features, batch_size=3)
    assert [tensor.tolist() for tensor in batch["x"]] == [array.tolist() for array in arrays]
    for sizes, message in [
        ({"x/shape": [5, 5]}, r"48 bytes, but shape 'x/shape', here \(5, 5\), .* takes 50"),
        ({"x/shape": [-2, -12]}, "negative number -12"),
        ({"x/shape": [1] * 33}, "33 values, not 1 to 32"),
        ({"x/shape": [2**40, 2**40]}, "max_record_bytes"),
        ({}, "'x/shape', which is missing"),
    ]:
        with pytest.raises(up.ParseError, match=message):
            list(read([{"x": [bytes(48)], **sizes}], features))
