"""What `inspect` makes of TFDS folders, tensors, raw pixels and single records."""

import gzip
import io
import json

import numpy as np
import oracle
import pytest
import tifffile
import torch
from data_sets import ids, plain, write
from pictures import encode, picture
from PIL import Image
from tfds_folders import TEXT, image, label, prepare, sequence, tensor

import uringpipe as up
from uringpipe.cli import main


@pytest.fixture
def inspect(capsys):
    def inspect(*arguments, status=0):
        assert main(["inspect", *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        assert "\x1b" not in out + err
        return json.loads(out) if "--json" in arguments else out or err

    return inspect


def pasted(text, name):
    names = {"up": up, "torch": torch}
    exec(text[text.index("# import") :], names)
    return names[name]


@pytest.fixture
def folder(tmp_path):
    features = {
        "id": tensor("int64"),
        "steps": sequence({"image": image(8, None, 3)}),
        "label": label(2),
        "odd\x1b'": ("Mesh", {}),
        "text": TEXT,
    }
    rest = {"steps/image": [encode(picture(8, 9))], "label": [1], "text": [b"\x1b"]}
    records = [{"id": [id], **rest} for id in range(6)]
    splits = {"test": [records[:1]], "train": [records[1:3], records[3:]]}
    folder = prepare(tmp_path / "it's\x1b/1.2.3", features, splits)
    (folder / "label.labels.txt").write_text("cat\x1b\ndog\n")
    return folder


def test_a_tfds_folder(inspect, folder, tmp_path, cache):
    text = inspect(tmp_path, "--preview", tmp_path / ".sheet.png")
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert {"train 5 2 0", "steps/image Image uint8 [?, 3, 8, ?]", "text Text str []"} < set(rows)
    assert "2 classes: cat\\x1b, dog" in text and "can't be decoded" in text
    assert not list(cache.rglob("*.index")) and (tmp_path / ".sheet.png").exists()
    assert ids(pasted(text, "pipe")) == [1, 2, 3, 4, 5]
    report = inspect(folder, "--json")
    assert report["records"] == 6 and report["keys"]["steps/image"]["image"]
    assert report["tfds"]["splits"]["train"] == {"records": 5, "shards": 2, "present": 2}

    (folder / "toy-train.tfrecord-00001-of-00002").unlink()
    assert ids(pasted(inspect(folder), "pipe")) == [0]
    (folder / "toy-test.tfrecord-00000-of-00001").unlink()
    assert ids(pasted(inspect(folder), "pipe")) == [1, 2]
    (folder / "dataset_info.json").write_text('{"builder_name": "of another tool"}')
    assert inspect(folder, "--json")["tfds"] is None
    (folder / "dataset_info.json").write_text('{"name": "toy", "fileFormat": "array_record"}')
    assert "ArrayRecord" in inspect(folder, status=2)


def test_a_record_of_a_tfds_folder(inspect, folder, tmp_path):
    assert inspect(folder, "--record=2", "--json")["values"]["id"] == [3]
    text = inspect(folder, "--record=0", "--split=test", "--preview", tmp_path / "sheet.png")
    assert "of the split 'test'" in text and "<JPEG image" in text
    assert "'train' has 5" in inspect(folder, "--record=5", status=2)
    assert "one split" in inspect(folder, "--record=0", "--split=all", status=2)
    assert "goes with --record" in inspect(folder, "--split=test", status=2)


@pytest.mark.parametrize("encoding", [bytes, gzip.compress])
def test_a_record(inspect, tmp_path, encoding):
    values = {"ids": list(range(30)), "x": [0.5, float("nan")], "s": ["é\x1b".encode(), b"\xff"]}
    write(tmp_path / "a", [b"plain text"], encoding)
    write(tmp_path / "b", [], encoding)
    write(tmp_path / "c", [oracle.example(values, {"steps": [[1], [2, 3]]})] * 2, encoding)
    report = inspect(tmp_path, "--record=1", "--json")
    assert (report["path"], report["record_in_file"]) == (str(tmp_path / "c"), 0)
    assert report["values"] == {
        "ids": list(range(30)),
        "s": ["é\x1b", {"base64": "/w=="}],
        "steps": [[1], [2, 3]],
        "x": [0.5, "nan"],
    }
    text = inspect(tmp_path, "--record=2")
    assert "18, 19, ...]" in text and "[[1], [2, 3]]" in text and r"['é\x1b', b'\xff']" in text
    assert "'plain text'" in inspect(tmp_path, "--record=0")
    assert "the files hold 3" in inspect(tmp_path, "--record=3", status=2)


def serialized(array):
    axes = b"".join(b"\x12\x02\x08%c" % size for size in array.shape)
    return b"\x08\x01\x12%c%b\x22%c%b" % (len(axes), axes, array.nbytes, array.tobytes())


def test_tensors_and_raw_pixels_get_specs_that_read_them(inspect, tmp_path):
    def arrays(n):
        return {
            "fixed": np.ones((2, 3), np.float32),
            "rows": np.ones((n, 2), np.float32),
            "ranks": np.ones((1,) * n, np.float32),
            "image_raw": np.full((n, 5, 3), 7, np.uint8),
            "flow": np.full((n, 5, 3), 0.5, np.float32),
            "mask/raw": np.full((2, n + 7), 1, np.uint8),
        }

    records = [
        {k: [serialized(a) if i < 3 else a.tobytes()] for i, (k, a) in enumerate(arrays(n).items())}
        | {
            "height": [n],
            "imageWidth": [5],
            "mask/h": [2],
            "mask/w": [n + 7],
            "name": [b"\x08\x01"],
        }
        for n in (1, 2, 4)
    ]
    path = write(tmp_path / "records", map(oracle.example, records))
    text = inspect(path)
    assert text.count("serialized tensor") == text.count("raw pixels") == 3
    features = pasted(text, "features")
    assert features["fixed"] == up.TensorFeature((2, 3), torch.float32)
    assert features["name"] == up.FixedLenFeature((), bytes)
    for n, record in zip((1, 2, 4), up.ExamplePipe(path, features), strict=True):
        assert {key: plain(record[key]) for key in arrays(n)} == plain(arrays(n))


def tiff(pixels):
    tifffile.imwrite(file := io.BytesIO(), pixels, photometric="minisblack", planarconfig="contig")
    return file.getvalue()


@pytest.mark.parametrize(
    "dtype, bands, high", [("u2", 1, 4096), ("f4", 1, 99), ("u2", 13, 9999), ("u1", 5, 256)]
)
def test_measurements_and_their_masks_are_read_whole(inspect, tmp_path, dtype, bands, high):
    pixels = np.random.default_rng(0).integers(high, size=(30, 40, bands)).astype(dtype)
    flat = pixels[..., 0]
    data = tiff(pixels) if bands > 1 else encode(flat, "PNG" if dtype == "u2" else "TIFF")
    mask = (flat > high / 2).astype(np.uint8)
    path = write(tmp_path / "a", [oracle.example({"scan": [data], "mask": [encode(mask, "PNG")]})])
    text = inspect(path, "--preview", tmp_path / "sheet.png")
    (record,) = up.ExamplePipe(path, pasted(text, "features"))
    assert np.array_equal(record["scan"].permute(1, 2, 0), pixels)
    assert np.array_equal(record["mask"][0], mask) and f"30 x 40 x {bands}" in text
    assert np.asarray(Image.open(tmp_path / "sheet.png"))[40:130, 180:320].mean() > 64


def test_photographs_are_antialiased_and_keep_their_alpha(inspect, tmp_path):
    images = {"image": encode(picture()), "logo": encode(picture(), "PNG", "RGBA")}
    record = {key: [data] for key, data in images.items()} | {"name": [b"P1 2 3"]}
    features = pasted(inspect(write(tmp_path / "a", [oracle.example(record)])), "features")
    assert features == {
        "image": up.ImageFeature((224, 224), antialias=True),
        "logo": up.ImageFeature((224, 224), antialias=True, mode="unchanged"),
        "name": up.FixedLenFeature((), str),
    }


def test_text_is_str_and_a_key_without_a_spec_is_mentioned(inspect, tmp_path):
    texts = {"title": "é\u3000x\n", "words": ["a", "", "b"]}
    stored = {"title": [texts["title"].encode()], "words": [b"a", b"", b"b"]}
    records = [stored | {"hash": [b"a"], "odd": [1]}, stored | {"hash": [b"\xff"], "odd": [0.5]}]
    text = inspect(path := write(tmp_path / "a", map(oracle.example, records)))
    first, _ = up.ExamplePipe(path, pasted(text, "features"))
    assert first == texts | {"hash": b"a"} and "# 'odd' differs in kind" in text


@pytest.mark.parametrize("heights", [(2, 2), (2, 4)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_raw_pixels_beside_their_shape(inspect, tmp_path, heights, dtype):
    arrays = [np.full((height, 5, 3), 65, dtype) for height in heights]
    records = [
        {"image/raw": [a.tobytes()], "image/shape": list(a.shape), "file/size": [a.nbytes]}
        for a in arrays
    ]
    text = inspect(path := write(tmp_path / "a", map(oracle.example, records)))
    found = [record["image/raw"] for record in up.ExamplePipe(path, pasted(text, "features"))]
    assert plain(found) == plain(arrays) and ("check the dtype" in text) == (dtype != np.uint8)


def test_the_features_read_each_file_of_the_corpus(inspect, corpus):
    read = 0
    for path in corpus:
        if code := inspect(path, "--json")["features"]:
            read += len(list(up.ExamplePipe(path, pasted(f"# import\n{code}", "features"))))
    assert read > 1000


def test_a_table_gets_defaults_and_lists_of_keys(inspect, tmp_path):
    odd = "a{'\x1b"
    records = [
        {f"I{i}": [i / 2] for i in range(1, 12) if (n + i) % 5}
        | {f"C{i:02}_id": [b"v%d" % i] for i in range(8, 12)}
        | {f"{odd}{i}": [i] * (1 + n % 2) for i in (1, 2, 4, 30)}
        | {f"I{i}": [n] for i in range(20, 24)}
        | {"I": [n], "x1": [1], "x2": [2], "age": [n] if n else None}
        | {"empty": (int, [n] * (n % 2)), "word": (bytes, [b"w"] * (n % 2))}
        for n in range(4)
    ]
    path = write(tmp_path / "a", list(map(oracle.example, records)))
    code = inspect(path, "--json")["features"]
    assert 'default_value=0.0, key=[f"I{i}" for i in range(1, 12)]' in code and "\x1b" not in code
    scope = {"up": up, "torch": torch}
    exec(code, scope)
    first, *_ = up.ExamplePipe(path, scope["features"])
    assert plain(first) == {
        "I": 0,
        "I_": [i / 2 if i % 5 else 0 for i in range(1, 12)],
        "I__": [0] * 4,
        "C_id": ["v8", "v9", "v10", "v11"],
        odd: [[1], [2], [4], [30]],
        "x1": 1,
        "x2": 2,
        "age": 0,
        "empty": [],
        "word": [],
    }
