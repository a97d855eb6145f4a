"""ProtoPipe gives what the protobuf library gives, for random schemas, paths and messages."""

import random

import numpy as np
import protos
import pytest
from data_sets import plain, write
from google.protobuf.message import DecodeError

import uringpipe as up


def routes(descriptor, depth):
    for field in descriptor.fields:
        yield [field]
        if field.message_type and depth:
            yield from ([field, *rest] for rest in routes(field.message_type, depth - 1))


def dotted(route):
    return ".".join(field.name for field in route)


def random_case(tmp_path, syntax, seed):
    rng = random.Random(f"{syntax} {seed}")
    root = protos.compiled(tmp_path, protos.random_schema(rng, syntax))
    every = list(map(dotted, routes(root.DESCRIPTOR, 3)))
    paths = {"mark", *rng.sample(every, min(len(every), rng.choice([2, 12, 100])))}
    return rng, root, sorted(paths)


def expected(root, payload, paths):
    message = root.FromString(payload)
    return {path: protos.values_at(message, path.split(".")) for path in paths}


def assert_same(found, wanted):
    """By their text, which tells -0.0 from 0.0 and True from 1, and takes NaN for itself."""
    assert list(found) == list(wanted)
    for path in wanted:
        assert repr(plain(found[path])) == repr(wanted[path]), path


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("syntax", protos.HEADS)
def test_random_messages(tmp_path, syntax, seed):
    rng, root, paths = random_case(tmp_path, syntax, seed)
    payloads = [protos.random_message(rng, root.DESCRIPTOR) for _ in range(15)]
    payloads += [
        protos.random_message(rng, root.DESCRIPTOR, strangers=True) + protos.field(500, 1)
        for _ in range(15)
    ]
    wanted = [expected(root, payload, paths) for payload in payloads]
    file = write(tmp_path / "data", payloads)
    for record, values in zip(up.ProtoPipe(file, root, paths), wanted, strict=True):
        assert_same(record, values)
    batches = up.ProtoPipe(file, root.DESCRIPTOR, paths, batch_size=7)
    for batch, first in zip(batches, range(0, 30, 7), strict=True):
        assert_same(batch, {p: [each[p] for each in wanted[first : first + 7]] for p in paths})


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("syntax", protos.HEADS)
def test_cut_messages_are_refused_as_protobuf_refuses_them(tmp_path, syntax, seed):
    """What is left of a skipped record must not reach the rows around it."""
    rng, root, paths = random_case(tmp_path, syntax, seed)
    payloads, wanted = [], []
    for _ in range(60):
        whole = protos.random_message(rng, root.DESCRIPTOR, strangers=True)
        payloads.append(protos.field(500, 1) + whole[: rng.randrange(2 * len(whole) + 1)])
        try:
            wanted.append(expected(root, payloads[-1], paths))
        except DecodeError:
            continue
    assert 0 < len(wanted) < 60
    pipe = up.ProtoPipe(write(tmp_path / "data", payloads), root, paths, on_error="skip")
    with pytest.warns(UserWarning, match="[Ss]kipp"):
        records = list(pipe)
    for record, values in zip(records, wanted, strict=True):
        assert_same(record, values)


def stacked(members, depth, dtype):
    if depth:
        return [stacked(each, depth - 1, dtype) for each in zip(*members, strict=True)]
    return [np.array(value).astype(dtype).item() for value in members]


def unrounded(members):
    """Without the integers that the floats among these could round, which are refused."""
    kinds = [member[-1].cpp_type for member in members]
    field = members[0][-1]
    rounded = set()
    if field.CPPTYPE_DOUBLE in kinds or field.CPPTYPE_FLOAT in kinds:
        rounded.add(field.CPPTYPE_INT64)
    if field.CPPTYPE_FLOAT in kinds and field.CPPTYPE_DOUBLE not in kinds:
        rounded |= {field.CPPTYPE_INT32, field.CPPTYPE_UINT32, field.CPPTYPE_ENUM}
    return [member for member in members if member[-1].cpp_type not in rounded]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("syntax", ["proto2", "2023"])
def test_random_braces(tmp_path, syntax, seed):
    rng, root, _ = random_case(tmp_path, syntax, seed)
    outer = rng.choice([[], *(r for r in routes(root.DESCRIPTOR, 1) if r[-1].message_type)][:6])
    numbers = [
        route
        for route in routes(outer[-1].message_type if outer else root.DESCRIPTOR, 2)
        if not any(field.is_repeated for field in route)
        and route[-1].cpp_type not in (route[-1].CPPTYPE_STRING, route[-1].CPPTYPE_UINT64)
    ]
    braces = [unrounded(rng.choices(numbers, k=rng.randrange(1, 5))) for _ in range(20)]
    prefix = f"{dotted(outer)}." * bool(outer)
    paths = [prefix + "{" + ",".join(map(dotted, members)) + "}" for members in braces]
    payloads = [protos.random_message(rng, root.DESCRIPTOR) for _ in range(30)]
    file = write(tmp_path / "data", payloads)
    (batch,) = up.ProtoPipe(file, root, dict(zip(paths, paths, strict=True)), batch_size=30)
    messages, depth = list(map(root.FromString, payloads)), sum(f.is_repeated for f in outer)
    for path, members in zip(paths, braces, strict=True):
        names = [dotted(outer + member).split(".") for member in members]
        columns = [[protos.values_at(message, each) for message in messages] for each in names]
        values = batch[path]
        while isinstance(values, up.Ragged):
            values = values.values
        assert plain(batch[path]) == stacked(columns, depth + 1, values.numpy().dtype), path


@pytest.mark.parametrize("kind", ["int32", "sint32", "uint32", "sint64", "uint64", "bool"])
def test_long_runs_of_varints(tmp_path, varints, kind):
    root = protos.compiled(tmp_path, f'syntax="proto3"; message Root {{ repeated {kind} v = 1; }}')
    rng = random.Random(0)
    runs = [[rng.getrandbits(rng.randrange(1, bits)) for _ in range(3000)] for bits in (8, 30, 65)]
    payloads = [protos.field(1, b"".join(map(protos.varint, run))) for run in runs]
    (batch,) = up.ProtoPipe(write(tmp_path / "data", payloads), root, ["v"], batch_size=3)
    assert plain(batch["v"]) == [list(root.FromString(payload).v) for payload in payloads]
