"""Parsing, against protobuf."""

import pickle
import random
import struct

import numpy as np
import oracle
import pytest
import torch
from data_sets import plain, until_error, write
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import uringpipe as up

DTYPES = {int: torch.int64, float: torch.float32, bytes: bytes}
INTS = st.integers(0, 63).flatmap(
    lambda bits: st.integers(-(2**bits) if bits > 60 else 0, 2**bits - 1)
)
VALUES = {int: INTS, float: st.floats(width=32, allow_nan=False), bytes: st.binary(max_size=9)}
KEYS = st.sampled_from(
    ["", "a", "ab", "é", "image/class/label", "image/cl-a-ss/label", "image/cl-b-ss/label"]
)


@pytest.fixture
def read(tmp_path):
    def read(payloads, features=None, **options):
        return up.ExamplePipe(write(tmp_path / "a", payloads), features, index=False, **options)

    return read


def feature(kind):
    return st.none() | st.tuples(st.just(kind), st.lists(VALUES[kind], max_size=40))


@st.composite
def data_sets(draw):
    kinds = draw(st.dictionaries(KEYS, st.sampled_from(list(DTYPES)), min_size=1))
    context = st.fixed_dictionaries(
        {}, optional={key: feature(kind) for key, kind in kinds.items()}
    )
    steps = {f"{key}*": st.lists(feature(kind), max_size=3) for key, kind in kinds.items()}
    message = st.builds(oracle.example, context, st.fixed_dictionaries({}, optional=steps))
    # Messages that are laid end to end merge.
    record = st.lists(message, min_size=1, max_size=2).map(b"".join)
    return kinds, draw(st.lists(record, min_size=1, max_size=4))


@pytest.mark.filterwarnings("ignore:None of the first")
@settings(max_examples=60)
@given(data_sets())
def test_agrees_with_protobuf(read, varints, data_set):
    kinds, payloads = data_set
    expected = list(map(oracle.parse, payloads))
    assert (
        plain(list(read(payloads))) == plain(next(iter(read(payloads, batch_size=9)))) == expected
    )
    features = {key: up.VarLenFeature(DTYPES[kind]) for key, kind in kinds.items()}
    features |= {f"{key}*": up.SequenceFeature(spec) for key, spec in features.items()}
    filled = [{key: record.get(key, []) for key in features} for record in expected]
    assert plain(list(read(payloads, features))) == filled
    (batch,) = read(payloads, features, batch_size=9)
    assert plain(batch) == {key: [record[key] for record in filled] for key in features}


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


UNKNOWN = st.sampled_from(
    [b"\x20\x96\x01", b"\x29" + bytes(8), b"\x35" + bytes(4), b"\x3a\x01x", b"\x43\x08\x01\x44"]
)


def joined(*parts, most=3):
    return st.lists(st.one_of(*parts), max_size=most).map(b"".join)


WIRE_FEATURE = joined(
    joined(st.just(b"\x0a\x01x"), st.just(b"\x0a\x00"), UNKNOWN, most=2).map(lambda d: field(1, d)),
    joined(st.just(b"\x0d\0\0\x80\x3f"), st.just(b"\x0a\x04\0\0\0\x40"), most=2).map(
        lambda d: field(2, d)
    ),
    joined(st.just(b"\x08\x81\x00"), st.just(b"\x0a\x03\x05\xff\x01"), UNKNOWN, most=2).map(
        lambda d: field(3, d)
    ),
    UNKNOWN,
    most=2,
)
WIRE_ENTRY = joined(
    st.sampled_from([b"\x0a\x01a", b"\x0a\x01b"]), WIRE_FEATURE.map(lambda d: field(2, d)), most=3
)
WIRE_MAP = joined(WIRE_ENTRY.map(lambda d: field(1, d)), UNKNOWN, most=1).map(lambda d: field(1, d))


@settings(max_examples=400)
@given(st.tuples(WIRE_MAP, joined(WIRE_MAP, UNKNOWN)).map(b"".join))
def test_unusual_encodings_agree_with_protobuf(read, payload):
    expected = oracle.parse(payload)
    assert plain(list(read([payload]))) == [expected]
    for key, values in expected.items():
        if values:
            spec = up.FixedLenFeature((len(values),), DTYPES[type(values[0])])
            assert plain(list(read([payload], {key: spec}))) == [{key: values}]


@settings(max_examples=200)
@given(data_sets(), st.data())
def test_a_cut_payload_is_refused_where_protobuf_refuses_it(read, data_set, data):
    payload = data_set[1][0][: data.draw(st.integers(0, len(data_set[1][0])))]
    records, error = until_error(read([payload]))
    try:
        assert plain(records) == [oracle.parse(payload)]
    except DecodeError:
        assert isinstance(error, up.ParseError)


@pytest.mark.parametrize(
    ("payload", "values"),
    [
        ("0a0d0a0b0a016112061a040a020102", [1, 2]),
        ("0a0d0a0b0a016112061a0408010802", [1, 2]),
        ("0a0f0a0d0a016112081a060a01010a0102", [1, 2]),
        ("0a0d0a0b12061a040a0201020a0161", [1, 2]),
        ("0a070a050a01611200", None),
        ("0a050a030a0161", None),
        ("0a090a070a016112021a00", []),
        ("0a150a130a0161120e1a0c0a0affffffffffffffffff01", [-1]),
        ("0a110a0f0a0161120a1a030a01010a030a0178", [b"x"]),
    ],
)
def test_wire_cases(read, payload, values):
    dtype, expected = bytes if values == [b"x"] else torch.int64, [7] if values is None else values
    spec = up.FixedLenFeature((len(expected),), dtype, b"?" if dtype is bytes else 7)
    assert plain(list(read([bytes.fromhex(payload)], {"a": spec}))) == [{"a": expected}]


def test_scalars_of_every_width(read, backend):
    values = [0, -1, 2**63 - 1, -(2**63), *(2**bits - d for bits in range(1, 63) for d in (0, 1))]
    features = {
        "i": up.FixedLenFeature((), torch.int64),
        "f": up.FixedLenFeature((), torch.float32),
    }
    (batch,) = read(
        [oracle.example({"i": [v], "f": [v / 2]}) for v in values], features, batch_size=999
    )
    assert batch["i"].tolist() == values
    assert torch.equal(batch["f"], torch.tensor([v / 2 for v in values]))


def test_keys_that_move_between_records(read):
    rng, keys = (
        random.Random(0),
        ["", "a", "b", "thirteen_long", "fourteen_long!", *(f"k{i}" for i in range(600))],
    )
    payloads = []
    for _ in range(60):
        first, second = rng.randrange(12), rng.randrange(12)
        keys[first], keys[second] = keys[second], keys[first]
        entries = (
            oracle.example({key: [rng.randrange(999)] * rng.choice([1, 1, 70])})
            for key in keys
            if rng.random() < 0.99
        )
        merged = b"".join(entry[2 if entry[1] < 128 else 3 :] for entry in entries)
        payloads.append(
            bytes([10, len(merged) & 127 | 128, len(merged) >> 7 & 127 | 128, len(merged) >> 14])
            + merged
        )
    features = dict.fromkeys(keys[::2], up.VarLenFeature(torch.int64))
    expected = [
        {key: record.get(key, []) for key in features} for record in map(oracle.parse, payloads)
    ]
    assert plain(list(read(payloads, features))) == expected


def test_shapes_defaults_and_keys(read):
    raw = np.arange(6, dtype="<i2").tobytes()
    full = {"n": [1, 2, 3, 4], "s": [b"a\0\0"], "three": [b"", b"b", b"c"], "raw": [raw]}
    features = {
        "matrix": up.FixedLenFeature((2, 2), torch.int32, [[9, 8], [7, 6]], key="n"),
        "pairs": up.VarLenFeature(up.FixedLenFeature((2,), torch.uint8), key="n"),
        "s": up.FixedLenFeature((), bytes, "none"),
        "three": up.FixedLenFeature((3,), bytes, b"-"),
        "raw": up.RawFeature((2, 3), torch.int16),
        "half": up.FixedLenFeature((2,), torch.bfloat16, 0.5),
    }
    grid = [[0, 1, 2], [3, 4, 5]]
    expected = [
        [[[1, 2], [3, 4]], [[1, 2], [3, 4]], b"a\0\0", [b"", b"b", b"c"], grid, [0.5, 0.5]],
        [[[9, 8], [7, 6]], [], b"none", [b"-"] * 3, grid, [0.5, 0.5]],
    ]
    pipe = read([oracle.example(full), oracle.example({"raw": [raw]})], features)
    records, (batch,) = list(pipe), pipe.replace(batch_size=2)
    assert [list(plain(record).values()) for record in records] == expected
    assert list(map(list, zip(*plain(batch).values(), strict=True))) == expected
    assert list(batch) == list(features) and isinstance(batch["s"], up.BytesColumn)
    assert (batch["matrix"].dtype, records[1]["pairs"].shape) == (torch.int32, (0, 2))
    assert records[0]["raw"].untyped_storage().nbytes() == len(raw)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_floats_round_as_torch_does(read, dtype):
    bits = np.random.default_rng(0).integers(0, 2**20, 30_000, np.uint32) << 12
    values = torch.from_numpy(np.concatenate([bits, bits + 1]).view(np.float32))
    given = torch.as_tensor(values)
    values = values[(given.to(dtype).isinf() == given.isinf()).numpy()]  # the rest are refused
    (record,) = read([oracle.example({"a": values.tolist()})], {"a": up.VarLenFeature(dtype)})
    torch.testing.assert_close(record["a"], values.to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "dtype",
    [torch.bool, torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.uint32],
)
def test_a_value_that_doesnt_fit(read, dtype):
    low, high = (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    for outside in (low - 1, high + 1):
        payloads = [oracle.example({"a": [low, high]}), oracle.example({"a": [0, outside]})]
        records, error = until_error(read(payloads, {"a": up.VarLenFeature(dtype)}))
        assert plain(records) == [{"a": [low, high]}] and records[0]["a"].dtype == dtype
        assert isinstance(error, up.ParseError) and f"'a' holds the value {outside}" in str(error)


def test_sequences(read):
    steps = [[[b"ab"], [b"cd"]], [], [[b"ef"]]]
    lists = [
        {
            "raw": s,
            "n": [[i, i] for i in range(len(s))],
            "ragged": [[1.0] * (i + 1) for i in range(len(s))],
        }
        for s in steps
    ]
    features = {
        "raw": up.SequenceFeature(up.RawFeature((2,), torch.uint8)),
        "text": up.SequenceFeature(bytes, key="raw"),
        "n": up.SequenceFeature(up.FixedLenFeature((2,), torch.int64)),
        "ragged": up.SequenceFeature(up.VarLenFeature(torch.float32)),
    }
    pipe = read([oracle.example(lists=each) for each in lists], features)
    records, (batch,) = list(pipe), pipe.replace(batch_size=3)
    assert [record["raw"].shape for record in records] == [(2, 2), (0, 2), (1, 2)]
    assert plain(batch["text"]) == [[b"ab", b"cd"], [], [b"ef"]]
    assert batch["n"].padded(-1).tolist() == [[[0, 0], [1, 1]], [[-1, -1]] * 2, [[0, 0], [-1, -1]]]
    assert (
        plain(batch["ragged"])
        == [plain(r["ragged"]) for r in records]
        == [each["ragged"] for each in lists]
    )
    assert isinstance(records[0]["ragged"], list) and batch["ragged"].padded().shape == (3, 2, 2)


def test_ragged(read):
    rows = [[1, 2, 3], [], [4]]
    pipe = read(
        [oracle.example({"a": (int, row)}) for row in rows],
        {"a": up.VarLenFeature(torch.int64)},
        batch_size=3,
    )
    for (batch,) in (pipe, DataLoader(pipe, batch_size=None, num_workers=1)):
        ragged = batch["a"]
        assert (
            plain(ragged)
            == plain(pickle.loads(pickle.dumps(ragged)))
            == plain(ragged.to("cpu"))
            == rows
        )
        assert (len(ragged), plain(ragged[-1]), plain(ragged[1:])) == (3, [4], rows[1:])
        assert plain([ragged.values, ragged.offsets, ragged.lengths]) == [
            [1, 2, 3, 4],
            [0, 3, 3, 4],
            [3, 0, 1],
        ]
        assert ragged.padded(9, length=2).tolist() == [[1, 2], [9, 9], [4, 9]]
        assert ragged.padded(length=4).tolist() == [[1, 2, 3, 0], [0] * 4, [4, 0, 0, 0]]


def test_torchdata_tuples(read):
    def payload(count):
        return oracle.example(
            {"n": [1, 2] * count, "s": [b"a"], "f": [1.5]},
            {"q": [[1, 2], [3, 4]], "t": [[b"x"], [b"y"]]},
        )

    features = {"n": ((-1, 2), torch.float32), "s": ((), None), "f": ((), torch.int32)}
    features |= {"q": ((-1,), torch.int64), "t": ((2, -1), None)}
    expected = {"n": [[1.0, 2.0]] * 2, "s": b"a", "f": 1, "q": [1, 2, 3, 4], "t": [[b"x"], [b"y"]]}
    assert plain(list(read([payload(2)], features))) == [expected]
    assert plain(list(read([payload(2)] * 3, features, batch_size=3))) == [
        {k: [v] * 3 for k, v in expected.items()}
    ]
    (batch,) = read(
        [payload(1)] * 2, {"q": (None, torch.int8), "s": ((), None), "t": None}, batch_size=2
    )
    assert plain(batch) == {
        "q": [[[1, 2], [3, 4]]] * 2,
        "s": [b"a"] * 2,
        "t": [[[b"x"], [b"y"]]] * 2,
    }
    with pytest.raises(up.ParseError, match=r"record 1 .*VarLenFeature"):
        list(read([payload(1), payload(2)], features, batch_size=2))


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        (
            {"lable": up.FixedLenFeature((), torch.int64)},
            r"'lable' is missing.*mean 'label'.*'image', 'label'",
        ),
        ({"lable": None}, "'lable' is missing"),
        ({"image": up.FixedLenFeature((4,), torch.uint8)}, "'image' holds bytes.*RawFeature"),
        ({"label": up.VarLenFeature(torch.float32)}, "'label' holds integers"),
        ({"label": up.FixedLenFeature((), torch.int64)}, "'label' holds 3 values"),
        ({"label": up.FixedLenFeature((4,), torch.int64)}, "'label' holds 3 values"),
        ({"label": up.VarLenFeature(up.FixedLenFeature((2,), torch.int64))}, "multiple"),
        ({"image": up.RawFeature((5,), torch.uint8)}, "holds 4 bytes.*takes 5"),
        ({"steps": up.FixedLenFeature((), torch.int64)}, "SequenceFeature"),
        ({"label": up.SequenceFeature(torch.int64)}, "not a feature list"),
        ({"steps": up.SequenceFeature(torch.int64)}, "'steps', step 1, holds 2 values"),
        ({"steps": ((-1,), torch.int64)}, "different lengths"),
    ],
)
def test_messages_name_the_cause(read, features, cause):
    payload = oracle.example({"image": [b"1234"], "label": [1, 2, 3]}, {"steps": [[1], [2, 3]]})
    with pytest.raises(up.ParseError, match=f"/a: record 0 at byte offset 0: .*{cause}"):
        list(read([payload], features))


@pytest.mark.parametrize(
    "payload", [b"plain text, no message", b"\x18\x01", struct.pack("<d", 1.5)]
)
@pytest.mark.parametrize("features", [None, {"a": up.VarLenFeature(bytes)}])
def test_a_record_that_is_no_example(read, payload, features):
    with pytest.raises(up.ParseError, match="RecordPipe"):
        list(read([payload], features))


def test_the_depth_of_unknown_groups(read):
    payloads = [b"\x0a\x00" + b"\x1b" * depth + b"\x1c" * depth for depth in (100, 101)]
    records, error = until_error(read(payloads))
    assert records == [{}] and "100 deep" in str(error)


@pytest.mark.filterwarnings("ignore:Skipped")
def test_a_skipped_record_leaves_nothing_in_earlier_columns(read):
    features = {
        "a": up.VarLenFeature(bytes),
        "q": up.SequenceFeature(up.VarLenFeature(torch.int64)),
        "b": up.FixedLenFeature((), torch.int64),
    }
    payloads = [
        oracle.example({"a": [b"%d" % i] * i, "b": [i] * (1 + i % 2)}, {"q": [[i]] * i})
        for i in range(1, 5)
    ]
    (batch,) = read(payloads, features, batch_size=4, on_error="skip")
    assert plain(batch) == {"a": [[b"2"] * 2, [b"4"] * 4], "q": [[[2]] * 2, [[4]] * 4], "b": [2, 4]}


def test_infer_features(tmp_path):
    payloads = [
        oracle.example({"a": None, "s": [b"x"]}, {"q": [[1.0]]}),
        oracle.example({"a": [1]}),
        oracle.example({"a": [1.0]}),
    ]
    path = write(tmp_path / "a", payloads)
    assert up.infer_features(path, max_records=2) == {
        "a": up.VarLenFeature(torch.int64),
        "q": up.SequenceFeature(up.VarLenFeature(torch.float32)),
        "s": up.VarLenFeature(bytes),
    }
    with pytest.raises(up.ParseError, match="'a' holds different kinds"):
        up.infer_features(path)
