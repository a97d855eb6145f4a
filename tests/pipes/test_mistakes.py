"""Ordinary mistakes that must not pass in silence, or be blamed on something else."""

import gzip
import random
import struct
import sys
import warnings

import oracle
import pyarrow as pa
import pytest
import torch
from data_sets import ID, ids, numbered, plain, until_error, write
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import uringpipe as up

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")


@pytest.mark.parametrize("batch_size", [None, 4])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_pass_in_which_nothing_parses_raises(tmp_path, batch_size, workers):
    pipe = up.ExamplePipe(numbered(tmp_path, [9]), {"Id": ID["id"]}, on_error="skip")
    with pytest.raises(up.ParseError, match=r"no record could be parsed.*did you mean 'id'"):
        list(DataLoader(pipe.replace(batch_size=batch_size), None, num_workers=workers))


def test_workers_over_a_datapipe_raise_only_if_none_parses(tmp_path):
    paths = [write(tmp_path / key, [oracle.example({key: [1]})]) for key in ("id", "x")]

    def loader(key):
        pipe = (
            IterableWrapper(paths).sharding_filter().read_examples({key: ID["id"]}, on_error="skip")
        )
        return DataLoader(pipe, num_workers=2)

    assert ids(loader("id")) == [1]
    with pytest.raises(up.ParseError, match="no record could be parsed"):
        list(loader("y"))


def test_a_share_in_which_nothing_parses_is_only_skipped(tmp_path):
    path = write(tmp_path / "a", [oracle.example({key: [1]}) for key in ("id", "id", "x", "x")])
    pipe = up.ExamplePipe(path, ID, on_error="skip")
    assert ids(DataLoader(pipe, num_workers=2)) == [1, 1]
    with pytest.warns(UserWarning, match="Skipped") as caught:
        assert ids(pipe.replace(rank=1, world_size=2)) == []
    assert len(caught) == 2


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        (
            up.VarLenFeature(bytes, key="padding2"),
            "'x' is empty.*nearest stored keys are 'padding'",
        ),
        (
            up.FixedLenFeature((), torch.int64, 0, key=["id", "uid"]),
            "'uid'.*default_value.*are 'id'",
        ),
        (up.VarLenFeature(bytes, key="zzz"), "include 'id', 'padding'"),
    ],
)
@pytest.mark.parametrize("streamed", [False, True])
def test_a_key_that_no_record_has_warns_once(tmp_path, spec, advice, streamed):
    folder = numbered(tmp_path, [1200])
    pipe = up.ExamplePipe(IterableWrapper([folder]) if streamed else folder, {"x": spec})
    with pytest.warns(UserWarning, match=f"first 1,000 records.*{advice}") as caught:
        assert len(list(pipe)) == len(list(pipe)) == 1200
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        *(
            (up.VarLenFeature(bytes, key=key), "have 'user/label'.*add a spec")
            for key in ("user/lable", "user/labels", "user_label", "User/Label ", "user/lobel")
        ),
        (up.FixedLenFeature((), torch.int64, 0, key=["id", "ID"]), None),
        (up.FixedLenFeature((), torch.int64, 0, key="ID"), "have 'id'"),
        (up.VarLenFeature(torch.int64, key=["id", "steps"]), "read it with SequenceFeature"),
        (up.SequenceFeature(up.VarLenFeature(torch.int64), key="id"), "a plain feature"),
        (up.VarLenFeature(torch.int64, key=["box/ymin", "slot_2", "slot_b"]), None),
        (up.FixedLenFeature((), torch.float32, 1.0, key=["weight", "score"]), None),
    ],
)
def test_values_that_are_stored_another_way_are_not_read_as_absent(tmp_path, spec, advice):
    record = {"id": [1], "user/label": [b"a"], "box/xmin": [1], "slot_1": [1], "slot_a": [1]}
    record |= {"height": [1], "store": [1]}
    path = write(tmp_path / "a", [oracle.example(record, {"steps": [[1]]})] * 3)
    pipe = up.ExamplePipe(path, {"x": spec})
    if advice is None:
        with pytest.warns(UserWarning, match="None of the first 3"):
            assert len(list(pipe)) == 3
        return
    for _ in range(2):
        with pytest.raises(up.ParseError, match=f"first 3 records.*{advice}"):
            next(iter(pipe))


@pytest.mark.parametrize(
    "way",
    [
        lambda pipe: DataLoader(pipe, batch_size=None, num_workers=1),
        lambda pipe: up.rebatch(pipe, 2),
        lambda pipe: up.mix([pipe], [1], num_batches=4),
        lambda pipe: pipe.as_map(),
    ],
)
def test_a_misspelt_key_is_refused_each_time_in_every_way(tmp_path, way):
    pipe = way(up.ExamplePipe(numbered(tmp_path, [4]), {"pading": up.VarLenFeature(bytes)}))
    for _ in range(2):
        with pytest.raises(up.ParseError, match="they have 'padding'"):
            list(pipe)


def wrapped(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


@pytest.mark.parametrize(
    "payload",
    [
        # A list of Examples, as for ranking: with text, with floats, and with a context.
        wrapped(1, oracle.example({"utility": [b"a"]})) * 2,
        wrapped(1, oracle.example({"utility": [-0.3], "x": [1]})),
        wrapped(1, oracle.example({"utility": [1]})) + wrapped(2, oracle.example({"q": [1]})),
        wrapped(2, oracle.example({"utility": [1]})),
        # Messages in the places of a key and a value, a string as a value, and high fields only.
        wrapped(1, wrapped(1, wrapped(1, b"\x08\x01") + wrapped(2, b""))),
        wrapped(1, wrapped(1, wrapped(1, b"name") + wrapped(2, b"value"))),
        wrapped(1, wrapped(7, b"text")),
    ],
)
@pytest.mark.parametrize("spec", [up.VarLenFeature(bytes), up.FixedLenFeature((), torch.int64, -1)])
def test_another_protobuf_is_not_read_as_defaults(tmp_path, payload, spec):
    with pytest.raises(up.ParseError, match="ProtoPipe"):
        list(up.ExamplePipe(write(tmp_path / "a", [payload] * 2), {"utility": spec}))


@pytest.mark.parametrize(
    ("value", "spec"),
    [
        (7e4, up.FixedLenFeature((), torch.float16)),
        (-3.4e38, up.VarLenFeature(torch.bfloat16)),
        (70_000, ((), torch.float16)),
        (7e4, (None, torch.float16)),
        (300, (None, torch.uint8)),
        (300.0, ((), torch.uint8)),
    ],
)
def test_a_value_is_not_wrapped_or_made_infinite(tmp_path, value, spec):
    path = write(tmp_path / "a", [oracle.example({"a": [value]})])
    with pytest.raises(up.ParseError, match="doesn't fit torch"):
        list(up.ExamplePipe(path, {"a": spec}))


def test_a_rare_key_doesnt_warn(tmp_path, recwarn):
    path = write(
        tmp_path / "a", [oracle.example({"a": [1]})] * 999 + [oracle.example({"b": [b""]})]
    )
    assert len(list(up.ExamplePipe(path, {"b": up.VarLenFeature(bytes)}, batch_size=8))) == 125
    assert not recwarn


@pytest.mark.parametrize(
    "payload",
    [
        "0801 1204 12020801 2204 0000803f",  # a serialized tensor
        "0801 1200 2204 0000803f",  # a scalar one
        "09 0000000000000000 1204 08071001 2a02 6964",  # a Waymo Scenario
        "0a04 08011002",  # {1: {1: 1, 2: 2}}
        "0a04 0a020801",  # {1: {1: {1: 1}}}
    ],
)
@pytest.mark.parametrize("features", [None, {"a": up.VarLenFeature(bytes)}, ID])
def test_another_protobuf_is_no_example(tmp_path, payload, features):
    with pytest.raises(up.ParseError, match=r"not a tf\.Example"):
        list(up.ExamplePipe(write(tmp_path / "a", [bytes.fromhex(payload)]), features))


def test_empty_examples_are_examples(tmp_path):
    payloads = [b"", b"\x0a\x00", b"\x0a\x00\x12\x00", b"\x08\x01" + oracle.example({"a": [1]})]
    assert plain(list(up.ExamplePipe(write(tmp_path / "a", payloads)))) == [{}, {}, {}, {"a": [1]}]


def snappy_files():
    data = oracle.frames([b"abc" * 9] * 9)
    block = pa.compress(data, "snappy", asbytes=True)
    yield from (block, struct.pack(">I", len(block)) + block)
    yield struct.pack(">II", len(data), len(block)) + block
    yield b"\xff\x06\x00\x00sNaPpY" + block


@pytest.mark.parametrize(
    ("data", "name"),
    [
        *((data, "Snappy") for data in snappy_files()),
        (bytes.fromhex("83af70d10d884a3f") + bytes(56), "ArrayRecord"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(tmp_path, data, name):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(up.CorruptRecordError, match=name):
        list(up.RecordPipe(tmp_path))


CONVERSIONS = {
    "to CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "unix2dos": lambda data: data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"),
    "CR to LF": lambda data: data.replace(b"\r", b"\n"),
    "to LF": lambda data: data.replace(b"\r\n", b"\n"),
}


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
@pytest.mark.parametrize("size", [10, 3000, 400_000])
def test_line_ending_conversion_is_named(tmp_path, convert, size):
    rng = random.Random(size)
    payloads = [rng.randbytes(size) for _ in range(min(30_000, 2_000_000 // size))]
    error = until_error(up.RecordPipe(write(tmp_path / "a", payloads, convert)))[1]
    assert "line-ending conversion" in str(error)


def test_a_text_copy_of_a_compressed_file(tmp_path):
    payloads = [random.Random(0).randbytes(9000)]
    path = write(tmp_path / "a", payloads, lambda d: gzip.compress(d).replace(b"\n", b"\r\n"))
    assert "line-ending conversion" in str(until_error(up.RecordPipe(path))[1])


def test_other_damage_in_text_isnt_blamed_on_line_endings(tmp_path):
    for line in (b"some text\r\n", b"some text\n"):
        path = write(tmp_path / "a", [line * 50] * 3, lambda data: data.replace(b"t", b"u", 1))
        assert "CRC" in str(until_error(up.RecordPipe(path))[1])


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"batch_size": 4}], ids=str)
def test_damaged_neighbours_are_measured_in_bytes(tmp_path, backend, options):
    data = bytearray(oracle.frames([bytes([number]) * 34 for number in range(20)]))
    data[100:250], data[520], data[-3:] = b"\xff" * 150, 99, b""
    (tmp_path / "a").write_bytes(data)
    pipe = up.RecordPipe(tmp_path, on_error="skip", **options)
    with pytest.warns(UserWarning, match="at least 1 record") as caught:
        list(pipe)
    sizes = sorted(str(warning.message).rpartition("(")[2].split()[0] for warning in caught)
    assert sizes == ["150", "47", "50"] and pipe.stats().bytes_lost == 247


def test_skip_warnings_arent_kept(tmp_path):
    path = write(tmp_path / "a", [oracle.example({"id": [1]})] + [b"\xff"] * 50)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        list(up.ExamplePipe(path, ID, on_error="skip"))
        registries = [vars(m).get("__warningregistry__", ()) for m in list(sys.modules.values())]
        assert len(caught) == 50 and "Skipped" not in str(registries)


@pytest.mark.parametrize("batch_size", [None, 3])
def test_a_datapipe_of_paths_is_taken_as_it_is_needed(tmp_path, backend, batch_size):
    taken = []
    paths = IterableWrapper(sorted(numbered(tmp_path, [3] * 50).iterdir()))
    pipe = paths.map(lambda path: taken.append(path) or path)
    for number, item in enumerate(pipe.read_examples(ID, threads=2, batch_size=batch_size)):
        assert len(taken) <= ids([item])[0] // 3 + 4 and ids([item])[0] == number * (
            batch_size or 1
        )
    assert len(taken) == 50


def test_habits_from_the_tfrecord_package_are_pointed_the_right_way(tmp_path):
    folder = numbered(tmp_path, [1])
    with pytest.raises(TypeError, match="pass shuffle=True"):
        up.ExamplePipe(folder, ID, shuffle_queue_size=10)
    with pytest.raises(TypeError, match=r"FixedLenFeature\(\(\), bytes\)"):
        up.ExamplePipe(folder, {"image": "byte"})
    with pytest.raises(TypeError, match="a number for each pipe"):
        up.mix([up.ExamplePipe(folder, ID)], {"a": 1}, num_batches=1)
