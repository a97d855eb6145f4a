import gzip
import zlib

import numpy as np
import oracle
import pytest
import torch
from datasets import script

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
    "value", [None, [1, b"a"], {"b": 1}, 2**63, np.array([2**63], np.uint64), 1j]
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
