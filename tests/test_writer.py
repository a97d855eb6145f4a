import gzip
import zlib

import numpy as np
import oracle
import pytest
import torch
from data_sets import script, write

import uringpipe as up

VALUES = [
    (3, [3]),
    (True, [1]),
    (0.5, [0.5]),
    ("é", ["é".encode()]),
    (b"a\0\0", [b"a\0\0"]),
    ([b"", "b", bytearray(b"c")], [b"", b"b", b"c"]),
    ([[1, -2], [2**63 - 1]], [1, -2, 2**63 - 1]),
    ([1, 2.5], [1.0, 2.5]),
    ([], []),
    (range(200), list(range(200))),
    (np.float64(1.5), [1.5]),
    ([np.int8(1), torch.tensor(2)], [1, 2]),
    (np.arange(6, dtype=">u2").reshape(2, 3).T, [0, 3, 1, 4, 2, 5]),
    (np.array(["a", "bc"]), [b"a", b"bc"]),
    (np.zeros(0, np.float32), []),
    (torch.ones(2, dtype=torch.bfloat16, requires_grad=True), [1.0, 1.0]),
    (torch.tensor([True, False]), [1, 0]),
]


@pytest.mark.parametrize(
    ("name", "decode"), [(None, bytes), ("GZIP", gzip.decompress), ("zlib", zlib.decompress)]
)
def test_protobuf_reads_what_it_writes(tmp_path, name, decode):
    with up.RecordWriter(tmp_path / "a", name) as writer:
        writer.write(b"raw")
        for value, _ in VALUES:
            writer.write({"a": value})
        assert not (tmp_path / "a").exists()
    raw, *examples = oracle.unframe(decode((tmp_path / "a").read_bytes()))
    assert raw == b"raw" and [path.name for path in tmp_path.iterdir()] == ["a"]
    assert [repr(oracle.parse(payload)["a"]) for payload in examples] == [
        repr(stored) for _, stored in VALUES
    ]


@pytest.mark.parametrize(
    "value",
    [
        None,
        [1, b"a"],
        {"b": 1},
        frozenset("ab"),
        2**63,
        [1, 2**63],
        np.array([2**63], np.uint64),
        1j,
        1e39,
        [-1e39],
        torch.tensor(1e39, dtype=torch.float64),
        [0.5, 2**24 + 1],
        up.Ragged(torch.ones(2), torch.tensor([0, 1, 2])),
    ],
)
def test_what_cant_be_stored_leaves_the_old_file(tmp_path, value):
    (tmp_path / "a").write_bytes(b"old")
    with (
        pytest.raises((TypeError, ValueError), match="'key'"),
        up.RecordWriter(tmp_path / "a") as writer,
    ):
        writer.write(b"x")
        writer.write({"key": value})
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_failed_write_publishes_nothing(tmp_path):
    code = """
        import resource, sys, uringpipe as up
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with up.RecordWriter(sys.argv[1]) as writer:
            try:
                writer.write(bytes(2 << 20))
            except OSError as error:
                print(error.filename)
    """
    done = script(code, tmp_path / "a", check=False)
    assert done.stdout.strip() == str(tmp_path / "a") and "earlier error" in done.stderr
    assert not list(tmp_path.iterdir())


STEPS = [
    ([[1, 2], [3]], [[1, 2], [3]]),
    ([1, 2], [[1], [2]]),
    (["é", [b"a", b"b"]], [["é".encode()], [b"a", b"b"]]),
    (torch.arange(8).view(2, 2, 2), [[0, 1, 2, 3], [4, 5, 6, 7]]),
    (np.array([0.5, 1]), [[0.5], [1.0]]),
    (np.array([b"a", b"bc"]), [[b"a"], [b"bc"]]),
    ([range(2), [], [0.5], torch.tensor([3])], [[0.0, 1.0], (float, []), [0.5], [3.0]]),
    ([[], [1]], [(int, []), [1]]),
    (np.zeros((2, 0), np.float32), [(float, [])] * 2),
    ([[]], [None]),
    ([], []),
]


@pytest.mark.parametrize(("steps", "stored"), STEPS)
@pytest.mark.parametrize("context", [{}, {"id": [7]}])
def test_a_sequence_example_is_protobufs(tmp_path, context, steps, stored):
    with up.RecordWriter(tmp_path / "a") as writer:
        writer.write(context, feature_lists={"steps": steps})
        writer.write(context, {"steps": iter(steps)})
    expected = oracle.example(context, {"steps": stored})
    assert oracle.unframe((tmp_path / "a").read_bytes()) == [expected] * 2


@pytest.mark.parametrize(
    ("record", "lists", "message"),
    [
        *(({}, {"k": v}, "list 'k'.*sequence of steps") for v in (1, "ab", b"a", np.array(1), {1})),
        ({}, {"k": [[1], [b"a"]]}, "list 'k'.*numbers"),
        ({}, {"k": [None]}, "list 'k'.*NoneType"),
        ({}, {1: []}, "must be a string"),
        ({}, [[1]], "feature_lists must be a dict"),
        (b"raw", {}, "context"),
        ({"k": (3, "int")}, None, r"'k'.*\(value, 'int'\) pair of the tfrecord package"),
        *(({"k": (v, "byte")}, None, "'k'.*pair.*value alone") for v in (b"abc", "a", [b"a"], [])),
        ({"k": ([], "int")}, None, "pair"),
        ({}, {"k": ([b"a"], "byte")}, "list 'k'.*pair"),
        ({"k": (np.ones(2), "float")}, None, r"\(value, 'float'\) pair"),
        ({}, {"k": ([[1], [2]], "int")}, r"list 'k'.*\(value, 'int'\) pair"),
    ],
)
def test_a_refused_record_is_left_out(tmp_path, record, lists, message):
    with up.RecordWriter(tmp_path / "a") as writer, pytest.raises(TypeError, match=message):
        writer.write(record, feature_lists=lists)
    assert (tmp_path / "a").read_bytes() == b""


def test_strings_that_only_resemble_a_pair_are_stored(tmp_path):
    with up.RecordWriter(tmp_path / "a") as writer:
        writer.write({"c": [b"x", "byte"], "d": ("long", "int")})
    (payload,) = oracle.unframe((tmp_path / "a").read_bytes())
    assert oracle.parse(payload) == {"c": [b"x", b"byte"], "d": [b"long", b"int"]}


@pytest.mark.parametrize("size", [0, 1, 100, 127, 128, 16_370, 16_384])
def test_each_length_is_written_as_protobuf_writes_it(tmp_path, size):
    integers = [(-1) ** n * 2 ** (n % 63) for n in range(size)]
    values = [(bytes, [bytes(size)]), (float, [-np.inf] * size), (int, integers)]
    with up.RecordWriter(tmp_path / "a") as writer:
        for kind, items in values:
            writer.write({"é" * size: np.array(items, object if kind is bytes else kind)})
    expected = [oracle.example({"é" * size: value}) for value in values]
    assert oracle.unframe((tmp_path / "a").read_bytes()) == expected


def ragged(values, *offsets):
    return up.Ragged(values, torch.tensor(offsets))


TEXTS = up.BytesColumn([b"a", b"", b"b\0" * 100, b"c"])
COLUMNS = {
    "integers": torch.tensor([1, -2, 2**40]),
    "flags": torch.tensor([True, False, True]),
    "strided": torch.arange(24.0, dtype=torch.bfloat16).view(4, 3, 2).transpose(0, 1),
    "nothing": torch.zeros(3, 0),
    "array": np.array([0.1, np.nan, np.inf]),
    "words": np.array(["a", "é", ""]),
    "bytes": TEXTS[torch.tensor([3, 0, 2])],
    "mixed": [1, [0.5, 2], "a"],
    "tensors": [torch.ones(2), torch.ones(0), []],
    "range": range(3),
    "lists": ragged(torch.arange(12).view(6, 2), 1, 3, 3, 5),
    "lists of bytes": ragged(TEXTS, 0, 0, 3, 4),
    "lists of text": ragged(["a", "b"], 0, 2, 2, 2),
    "lists of lists": ragged(ragged(torch.ones(3), 0, 0, 1, 3), 0, 1, 1, 3),
}


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_batch_is_written_as_its_rows_are(tmp_path, compression):
    with up.RecordWriter(tmp_path / "rows", compression) as writer:
        for row in range(3):
            writer.write({name: column[row] for name, column in COLUMNS.items()})
        for record in [*TEXTS, {"a": 1}]:
            writer.write(record)
    with up.RecordWriter(tmp_path / "batch", compression) as writer:
        writer.write_batch({name: column[:0] for name, column in COLUMNS.items()})
        writer.write_batch(COLUMNS)
        writer.write_batch(TEXTS)
        writer.write_batch([{"a": 1}])
    assert (tmp_path / "batch").read_bytes() == (tmp_path / "rows").read_bytes()
    assert oracle.parse(list(up.RecordPipe(tmp_path / "batch"))[2])["lists"] == [6, 7, 8, 9]


@pytest.mark.parametrize("rows", [31, 32, 33, 2000])
def test_a_batch_that_was_read_is_written_back_as_it_was(tmp_path, rows):
    records = [
        {"n": [7**i % 2**40 for i in range(n % 17 + 1)], "s": [bytes(n)]} for n in range(rows)
    ]
    path = write(tmp_path / "a", list(map(oracle.example, records)))
    features = {"n": up.VarLenFeature(torch.int64), "s": up.FixedLenFeature((), bytes)}
    with up.RecordWriter(tmp_path / "b") as writer:
        writer.write_batch(next(iter(up.ExamplePipe(path, features, batch_size=rows))))
    assert list(map(oracle.parse, oracle.unframe((tmp_path / "b").read_bytes()))) == records


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ([1], "has 1 rows, but 'a' has 2"),
        ("ab", "not a single str"),
        (torch.tensor(1), "not a single Tensor"),
        ({"x": [1, 2], "y": [1, 2]}, "not a single dict"),
        ([1, None], "NoneType"),
        (np.array([1, 2**63], np.uint64), "doesn't fit int64"),
        (np.array([1, 1e39]), "doesn't fit float32"),
        (ragged(torch.ones(2), 0, 1, 3), "offsets"),
        (ragged(torch.ones(2), 0, 2, 1), "offsets"),
        (([b"x", b"y"], "byte"), "tfrecord package"),
    ],
)
def test_a_refused_batch_is_left_out(tmp_path, column, cause):
    refused = pytest.raises((TypeError, ValueError), match=f"'k'.*{cause}")
    with up.RecordWriter(tmp_path / "a") as writer, refused:
        writer.write_batch({"a": [1, 2], "k": column})
    assert (tmp_path / "a").read_bytes() == b""
