"""What TarPipe finds in archives, and how it reads their members."""

import gzip
import io
import os
import pickle
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import encode, picture
from tars import archive, by_webdataset, members_of, numbered, write_shard

import uringpipe as up

LONG = "d" * 70 + "/" + "e" * 60
FILES = {
    "0001.jpg": b"first",
    "0001.cls": b"3",
    "._0001.jpg": b"side file",
    "0001.left.PNG": b"two dots",
    "README": b"no dot",
    "v1.2/0002.txt": b"",
    "v1.2/._0002.txt": b"side file",
    "v1.2/0002.bin": bytes(range(256)) * 40,
    "__meta__/info.json": b"{}",
    "x^y.bin": bytes(512),
    "größe/写真.jpg": b"not ASCII",
    "größe/写真.txt": "größe".encode(),
    f"{LONG}/0003.jpg": b"needs a prefix",
    f"{LONG}/0003.cls": b"4",
    "inner.tar": archive([("0009.jpg", b"no sample")]),
}
TOO_LONG_FOR_USTAR = {f"{LONG}/{'n' * 200}.{suffix}": suffix.encode() for suffix in ("jpg", "txt")}


def with_tarfile(format):
    def write(path, folder, names):
        with tarfile.open(path, "w", format=format) as tar:
            for name in names:
                tar.add(folder / name, name, recursive=False)

    return write


def with_command(program, format):
    def write(path, folder, names):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
        command = [program, f"--format={format}", "--no-recursion", "-cf", path, "-C", folder]
        subprocess.run([*command, *names], check=True, env={**os.environ, "LC_ALL": "C.UTF-8"})

    return write


WRITERS = {
    "tarfile ustar": with_tarfile(tarfile.USTAR_FORMAT),
    "tarfile gnu": with_tarfile(tarfile.GNU_FORMAT),
    "tarfile pax": with_tarfile(tarfile.PAX_FORMAT),
    **{f"tar {f}": with_command("tar", f) for f in ("v7", "ustar", "oldgnu", "gnu", "posix")},
    **{f"bsdtar {f}": with_command("bsdtar", f) for f in ("ustar", "gnutar", "pax", "paxr")},
}


@pytest.mark.parametrize("writer", WRITERS)
def test_samples_are_those_of_the_webdataset_package(writer, tmp_path, backend):
    files = FILES if "ustar" in writer else FILES | TOO_LONG_FOR_USTAR
    files = {name: data for name, data in files.items() if len(name) < 99 or "v7" not in writer}
    folder = tmp_path / "files"
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    (folder / "0001.soft").symlink_to("0001.jpg")
    (folder / "0001.hard").hardlink_to(folder / "0001.jpg")
    names = list(files)
    names[1:1] = ["0001.soft", "v1.2", "0001.hard"]
    WRITERS[writer](path := tmp_path / "shard.tar", folder, names)
    (zipped := tmp_path / "shard.tgz").write_bytes(gzip.compress(path.read_bytes()))

    expected = by_webdataset(path)
    assert expected[0] == {"__key__": "0001", "jpg": b"first", "cls": b"3", "left.png": b"two dots"}
    assert len(expected) == (5 if "v7" in writer else 6 if "ustar" in writer else 7)
    for shard in (path, zipped):
        pipe = up.TarPipe(shard)
        assert list(pipe) == expected and len(pipe) == len(expected)
        (batch,) = up.TarPipe(shard, {"__key__": up.FixedLenFeature((), str)}, batch_size=9)
        assert batch["__key__"] == [sample["__key__"] for sample in expected]
    assert [up.TarPipe(path).as_map()[n] for n in range(len(expected))] == expected


def test_shards_of_the_webdataset_writer(tmp_path):
    with pytest.importorskip("webdataset").TarWriter(str(tmp_path / "a.tar")) as writer:
        for n in range(3):
            writer.write({"__key__": f"s{n}", "cls": n, "txt": "é" * n, "npy": np.arange(n)})
    features = {
        "cls": up.FixedLenFeature((), torch.int64),
        "txt": up.FixedLenFeature((), str),
        "npy": up.TensorFeature(),
    }
    (batch,) = up.TarPipe(tmp_path, features, batch_size=3)
    assert batch["cls"].tolist() == [0, 1, 2] and batch["txt"] == ["", "é", "éé"]
    assert [each.tolist() for each in batch["npy"]] == [[], [0], [0, 1]]


NAMES = st.text("ab./_é", min_size=1, max_size=6).filter(lambda name: name[-1] != "/")


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from(["", LONG + "/"]), NAMES, st.integers(0, 1100)), max_size=12
    ),
    st.sampled_from([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    st.sampled_from([16, 511, 512, 1500, 4096]),
)
def test_any_names_in_reads_of_any_size(tmp_path_factory, engine_config, members, format, chunk):
    sizes = {folder + name: size for folder, name, size in members}
    path = tmp_path_factory.mktemp("shard") / "a.tar"
    path.write_bytes(archive([(n, b"\xaa" * size) for n, size in sizes.items()], format, 0.5))
    engine_config["chunk_bytes"] = chunk
    pipe, expected = up.TarPipe(path), by_webdataset(path)
    assert list(pipe) == expected and len(pipe) == len(expected)


def test_a_sample_never_spans_shards_and_empty_ones_count_for_nothing(tmp_path):
    samples = [{"__key__": "a", "jpg": b"1"}, {"__key__": "a", "txt": b"2"}]
    write_shard(tmp_path / "0.tar", samples[:1])
    write_shard(tmp_path / "1.tar", [])
    (tmp_path / "2.tar.gz").write_bytes(gzip.compress(archive([("LICENSE", b"x")])))
    write_shard(tmp_path / "3.tar", samples[1:])
    for name in ("0.parquet", "0_stats.json", "__len__"):  # as img2dataset and open_clip leave
        (tmp_path / name).write_bytes(b"no shard")
    pipe = up.TarPipe(tmp_path)
    assert list(pipe) == samples and len(pipe) == 2


def with_checksum(header):
    header[148:156] = b" " * 8
    header[148:156] = b"%06o\0 " % sum(header)
    return header


def test_sizes_in_base_256_and_in_pax(tmp_path):
    data = bytearray(archive([("a.bin", b"12345")]))
    data[124:136] = b"\x80" + (5).to_bytes(11, "big")
    data[:512] = with_checksum(data[:512])
    (tmp_path / "0.tar").write_bytes(data)
    info = tarfile.TarInfo("b.bin")
    info.pax_headers = {"size": "3"}
    (tmp_path / "1.tar").write_bytes(info.tobuf() + b"678".ljust(512, b"\0") + bytes(1024))
    assert [sample["bin"] for sample in up.TarPipe(tmp_path)] == [b"12345", b"678"]


def test_a_scan_reads_only_headers_also_past_8_gib(tmp_path):
    with open(tmp_path / "a.tar", "wb") as file:
        for name, size in (("a.bin", 9 << 30), ("b.bin", 5), ("c.bin", 9 << 30)):
            info = tarfile.TarInfo(name)
            info.size = size
            file.write(info.tobuf(tarfile.GNU_FORMAT))
            file.seek(-(-size // 512) * 512, os.SEEK_CUR)
        file.write(bytes(1024))

    def bytes_read():
        with open("/proc/self/io") as counts:
            return int(counts.readline().split()[1])

    before, pipe = bytes_read(), up.TarPipe(tmp_path, backend="pread", max_record_bytes=10 << 30)
    assert len(pipe) == 3 and bytes_read() - before < 8 << 20
    assert pipe.as_map()[1] == {"__key__": "b", "bin": bytes(5)}


def one(tmp_path, spec, **members):
    write_shard(tmp_path / "a.tar", [{"__key__": "k", **members}])
    (record,) = up.TarPipe(tmp_path / "a.tar", {"v": spec})
    return record["v"]


@pytest.mark.parametrize(
    ("text", "spec", "expected"),
    [
        (b"7\r\n", up.FixedLenFeature((), torch.int64), 7),
        (b"\xef\xbb\xbf 007", up.FixedLenFeature((), torch.uint8), 7),
        (b"-9223372036854775808", up.FixedLenFeature((), torch.int64), -(2**63)),
        (b"18446744073709551615", up.FixedLenFeature((), torch.uint64), 2**64 - 1),
        (b"0.1", up.FixedLenFeature((), torch.float64), 0.1),
        (b"1e-3", up.FixedLenFeature((), torch.float32), np.float32(1e-3).item()),
        (b"1 -inf\n2.5 +4", up.FixedLenFeature((2, 2), torch.float16), [[1, -np.inf], [2.5, 4]]),
        (b"1", up.FixedLenFeature((), torch.bool), True),
        (b"3 1 4", up.VarLenFeature(torch.int32), [3, 1, 4]),
        (b"\n", up.VarLenFeature(torch.float32), []),
        (b"\x01\x00\x02\x00", up.RawFeature((-1,), torch.int16), [1, 2]),
        (b"dog", up.IdFeature(vocabulary=["cat", "dog"]), 1),
    ],
)
def test_numbers(text, spec, expected, tmp_path):
    assert one(tmp_path, spec, v=text).tolist() == expected


@pytest.mark.parametrize(
    ("text", "spec", "cause"),
    [
        (b"1 cat 2", up.VarLenFeature(torch.int64), "'cat', which is no decimal number"),
        (b"3.5", up.FixedLenFeature((), torch.int64), "'3.5', which is no decimal number"),
        (b"9223372036854775808", up.FixedLenFeature((), torch.int64), "no decimal number"),
        (b"-1", up.FixedLenFeature((), torch.uint64), "no decimal number"),
        (b"0x10", up.FixedLenFeature((), torch.float32), "no decimal number"),
        (b"1,5", up.FixedLenFeature((), torch.float32), "no decimal number"),
        (b"1e999", up.FixedLenFeature((), torch.float64), "no decimal number"),
        (b"1e39", up.FixedLenFeature((), torch.float32), "no decimal number of torch.float32"),
        (b"70000", up.FixedLenFeature((), torch.float16), "70000, which doesn't fit"),
        (b"256", up.FixedLenFeature((), torch.uint8), "256, which doesn't fit"),
        (b"", up.FixedLenFeature((), torch.int64, 0), "holds 0 values"),
        (b"\xff", up.FixedLenFeature((), str), "not UTF-8"),
        (b"abc", up.RawFeature((-1,), torch.int16), "holds 3 bytes"),
        (b"cow", up.IdFeature(vocabulary=["cat"]), "b'cow', which isn't in the vocabulary"),
        (
            b"",
            up.FixedLenFeature((), bytes, key="jpg;png"),
            "'jpg;png' is missing.*'v'.*--sort=name",
        ),
    ],
)
def test_values_that_do_not_fit(text, spec, cause, tmp_path):
    with pytest.raises(up.ParseError, match=f"a.tar: record 0 .*'k'.*{cause}"):
        one(tmp_path, spec, v=text)


def test_keys_defaults_and_origins(tmp_path):
    pixels = picture(8, 8)
    samples = [
        {"__key__": "a", "PNG": encode(pixels, "PNG"), "x": b"1", "y": b"2", "w": b"2", "r": b"ab"},
        {"__key__": "b", "png": b"unused", "bmp": encode(pixels, "BMP"), "y": b"4", "w": b"1"}
        | {"r": b"c"},
    ]
    features = {
        "image": up.ImageFeature(key="bmp;png", layout="hwc"),
        "xy": up.FixedLenFeature((), torch.int64, -1, key=["x", "Y"]),
        "r": up.RawFeature(("w",), torch.uint8),
        "number": up.OriginFeature(),
        "shard": up.OriginFeature("path"),
    }
    path = write_shard(tmp_path / "a.tar", samples)
    (batch,) = up.TarPipe(path, features, batch_size=2)
    assert np.array_equal(batch["image"], [pixels, pixels])
    assert batch["xy"].tolist() == [[1, 2], [-1, 4]]
    assert [row.tolist() for row in batch["r"]] == [[97, 98], [99]]
    assert batch["number"].tolist() == [0, 1] and batch["shard"] == [str(path)] * 2


def test_a_default_does_not_hide_a_misspelt_suffix(tmp_path):
    path = write_shard(tmp_path / "a.tar", [*numbered(0, 3), {"__key__": "z", "rare": b"1"}])
    with pytest.raises(up.ParseError, match="they have 'txt'"):
        list(up.TarPipe(path, {"text": up.FixedLenFeature((), str, "", key=".txt")}))
    rare = up.TarPipe(
        path, {"n": up.FixedLenFeature((), torch.int64, 0, key="a;RARE")}, batch_size=2
    )
    assert [batch["n"].tolist() for batch in rare] == [[0, 0], [0, 1]]


@pytest.mark.parametrize("spec", [up.SequenceFeature(bytes), ((), None), None])
def test_specs_that_are_for_examples_are_refused(spec, tmp_path):
    with pytest.raises(TypeError, match="a tar member is one value"):
        up.TarPipe(write_shard(tmp_path / "a.tar", []), {"v": spec})


def npy(array, version=None):
    out = io.BytesIO()
    np.lib.format.write_array(out, array, version)
    return out.getvalue()


DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_npy_in_every_layout(dtype, tmp_path):
    values = np.arange(24).reshape(2, 3, 4) * (1 + 2j if dtype[0] == "c" else 1)
    arrays = [values.astype(order + dtype) for order in "<>"]
    arrays += [arrays[0].T, arrays[1].T, arrays[0][0, 0, 1, ...], arrays[0][:0]]
    versions = [(1, 0), (2, 0), (3, 0)] * 2
    members = [(f"{n}.npy", npy(array, versions[n])) for n, array in enumerate(arrays)]
    (tmp_path / "a.tar").write_bytes(archive(members))
    for record, array in zip(
        up.TarPipe(tmp_path, {"npy": up.TensorFeature()}), arrays, strict=True
    ):
        found = record["npy"].numpy()
        assert found.dtype == np.dtype(dtype) and np.array_equal(found, array)
    whole = up.TarPipe(tmp_path, {"npy": up.TensorFeature((2, 3, 4))}, batch_size=2, records=[0, 1])
    assert np.array_equal(next(iter(whole))["npy"], arrays[:2])


@pytest.mark.parametrize(
    ("data", "spec", "cause"),
    [
        (npy(np.array([{}], object)), up.TensorFeature(), "holds a pickle, which is never loaded"),
        (pickle.dumps(np.arange(3)), up.TensorFeature(), "is no .npy file"),
        (npy(np.array(["text"])), up.TensorFeature(), "torch has no tensor for"),
        (npy(np.zeros(2, "i4,f4")), up.TensorFeature(), "torch has no tensor for"),
        (npy(np.arange(3))[:-1], up.TensorFeature(), "holds 23 bytes of elements"),
        (npy(np.arange(3)), up.TensorFeature((4,)), r"shape \(3,\), but \(4,\)"),
        (npy(np.arange(3)), up.TensorFeature(dtype=torch.uint8), "int64, but torch.uint8"),
        (npy(np.arange(3)), up.VarLenFeature(torch.int64), "which TensorFeature reads"),
    ],
    ids=range(8),
)
def test_npy_that_does_not_fit(data, spec, cause, tmp_path):
    with pytest.raises(up.ParseError, match=cause):
        one(tmp_path, spec, v=data)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("payload_bytes", [10, 5000])
def test_the_wrong_pipe_names_the_right_one(zipped, payload_bytes, tmp_path):
    data = archive(members_of(numbered(0, 3)))
    (tmp_path / "a").write_bytes(gzip.compress(data) if zipped else data)
    with up.RecordWriter(tmp_path / "b", "gzip" if zipped else None) as writer:
        writer.write({"x": os.urandom(payload_bytes)})
    for shuffle in (False, True):
        with pytest.raises(up.CorruptRecordError, match="it is a tar archive; TarPipe"):
            list(up.ExamplePipe(tmp_path / "a", shuffle=shuffle))
        with pytest.raises(up.CorruptRecordError, match="it is a TFRecord file; ExamplePipe"):
            list(up.TarPipe(tmp_path / "b", shuffle=shuffle))
    for kind, name in ((up.ExamplePipe, "a"), (up.TarPipe, "b")):
        with pytest.raises(up.CorruptRecordError, match=r"epoch is empty.*Pipe"), pytest.warns():
            list(kind(tmp_path / name, on_error="skip"))
