"""What TfdsPipe makes of each kind of feature."""

import json
import re
import struct
import zlib

import numpy as np
import pytest
import torch
from data_sets import plain, script, until_error
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import encode, picture
from tfds_folders import BOX, SPELLINGS, TEXT, image, label, prepare, sequence, tensor
from torch.utils.data import DataLoader

import uringpipe as up

ENCODED = up.FixedLenFeature((), bytes)


def noise(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, True)


def _paeth(left, above, corner):
    choices = np.stack([left, above, corner])
    return np.choose(abs(left + above - corner - choices).argmin(axis=0), choices)


def png(pixels, filters=(0,), chunk_bytes=1 << 20, change=bytes):
    """Any depth and channels, with these filters in turn."""
    height, width, channels = pixels.shape
    step = channels * pixels.itemsize
    rows = pixels.astype(pixels.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    framed = np.pad(rows.astype(int), ((1, 0), (step, 0)))
    left, above, corner = framed[1:, :-step], framed[:-1, step:], framed[:-1, :-step]
    guesses = [0 * left, left, above, (left + above) // 2, _paeth(left, above, corner)]
    lines = [
        bytes([kind := filters[y % len(filters)]])
        + (rows[y] - guesses[kind % 5][y]).astype(np.uint8).tobytes()
        for y in range(height)
    ]
    data = zlib.compress(change(b"".join(lines)))
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, [0, 4, 2, 6][channels - 1])
    chunks = [b"IDAT" + data[at : at + chunk_bytes] for at in range(0, len(data), chunk_bytes)]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"tEXta\0b", *chunks, b"IEND")
    )


def chw(pixels):
    return np.moveaxis(pixels, -1, -3).tolist()


def columns_of(records):
    if not isinstance(records[0], dict):
        return records
    return {name: columns_of([record[name] for record in records]) for name in records[0]}


def one_split(folder, features, records, **options):
    return prepare(folder, features, {"train": [records]}, **options)


def kinds(i):
    """For each feature: its description, how record i stores it, its value, and a batch's type."""
    grid, frames = np.arange(6 * i, dtype="<i2").reshape(i, 3, 2), noise(i, 2, 3, 3, seed=i)
    depth = np.float32([[[i], [-0.5]]])
    ints, texts = (lambda values: (int, list(values))), (lambda values: (bytes, list(values)))
    return {
        "flag": (tensor("bool"), [i % 2], bool(i % 2), torch.Tensor),
        "huge": (tensor("uint64", 1), [-1], [2**64 - 1], torch.Tensor),
        "scalar": (("Scalar", {"shape": [], "dtype": "float16"}), [i / 2], i / 2, torch.Tensor),
        "maybe": (tensor("int8", optional=True), [i] if i else {}, i or -128, torch.Tensor),
        "text": (TEXT, [f"é{i}".encode()], f"é{i}", list),
        "note": (TEXT, [b"n"] if i else {}, "n" if i else "", list),
        "blob": (tensor("string"), [b"\xff"], b"\xff", up.BytesColumn),
        "a/b": (label(3), [i], i, torch.Tensor),
        "box": (BOX, [0.0, 0.25, 0.5, 1.0], [0.0, 0.25, 0.5, 1.0], torch.Tensor),
        "rows": (tensor("int32", None, 2), ints([7] * 2 * i), [[7, 7]] * i, up.Ragged),
        "columns": (tensor("int32", 2, None), ints([1] * i + [2] * i), [[1] * i, [2] * i], list),
        "exact": (
            tensor("float64", 1, encoding="bytes"),
            [struct.pack("<d", 0.1)],
            [0.1],
            torch.Tensor,
        ),
        "grid": (
            tensor("int16", None, 3, None, encoding="zlib"),
            {"/value": [zlib.compress(grid.tobytes())], "/shape": list(grid.shape)},
            grid.tolist(),
            list,
        ),
        "grids": (
            sequence(tensor("uint8", None, None, encoding="bytes")),
            {"/value": [b"\1\2", b"\3" * i], "/shape": [1, 2, i, 1]},
            [[[1, 2]], [[3]] * i],
            list,
        ),
        "samples": (
            ("Audio", {"shape": [None], "dtype": "int64", "encoding": "NONE"}),
            ints(range(i)),
            list(range(i)),
            up.Ragged,
        ),
        "flac": (
            ("Audio", {"shape": [None], "dtype": "int16", "lazy_decode": True}),
            [b"fLaC"],
            b"fLaC",
            up.BytesColumn,
        ),
        "pair": (
            ("Translation", {"languages": ["de", "en"]}),
            {"/de": [b"ja"], "/en": [b"yes"]},
            {"de": "ja", "en": "yes"},
            dict,
        ),
        "many": (
            ("TranslationVariableLanguages", {"languages": ["de"]}),
            {"/language": texts([b"de"] * i), "/translation": texts([b"ja"] * i)},
            {"language": ["de"] * i, "translation": ["ja"] * i},
            dict,
        ),
        "two": (sequence(tensor("int64"), 2), [i, 5], [i, 5], torch.Tensor),
        "nested": (
            sequence(sequence(tensor("int64"))),
            {"/ragged_flat_values": ints([9] * i), "/ragged_row_lengths_0": [0, i]},
            [[], [9] * i],
            list,
        ),
        "deeper": (
            sequence(sequence(sequence(TEXT))),
            {
                "/ragged_flat_values": texts([b"w"] * i),
                "/ragged_row_lengths_0": [2, 0],
                "/ragged_row_lengths_1": [i, 0],
            },
            [[["w"] * i, []], []],
            list,
        ),
        "image": (image(None, None, 3), [png(noise(i + 1, 2, 3))], chw(noise(i + 1, 2, 3)), list),
        "depth": (
            image(1, 2, 1, dtype="float32"),
            [png(depth.view(np.uint8))],
            chw(depth),
            torch.Tensor,
        ),
        "video": (
            ("Video", {"shape": [None, 2, 3, 3]}),
            texts(map(png, frames)),
            chw(frames),
            up.Ragged,
        ),
        "clip": (
            ("Video", {"shape": [2, 1, 1, 1]}),
            [png(np.uint8([[[i]]]))] * 2,
            [[[[i]]]] * 2,
            torch.Tensor,
        ),
        "steps": (
            sequence({"seen": {"image": image(None, None, 3)}}, kind="Dataset"),
            {"/seen/image": texts(map(png, frames))},
            {"seen": {"image": chw(frames)}},
            dict,
        ),
    }


def zoo(folder, spelling="4.9"):
    records = [
        {
            name + suffix: values
            for name, (_, stored, *_) in kinds(i).items()
            for suffix, values in (stored if isinstance(stored, dict) else {"": stored}).items()
        }
        for i in range(3)
    ]
    features = {name: feature for name, (feature, *_) in kinds(0).items()}
    expected = [{name: kind[2] for name, kind in kinds(i).items()} for i in range(3)]
    return one_split(folder, features, records, spelling=spelling), expected


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_kind_of_feature(tmp_path, backend, spelling):
    folder, expected = zoo(tmp_path, spelling)
    records = list(up.TfdsPipe(folder, "train"))
    assert plain(records) == expected
    assert isinstance(records[2]["nested"], up.Ragged)
    assert [r["steps"]["seen"]["image"].shape for r in records[::2]] == [(0, 3, 0, 0), (2, 3, 2, 3)]
    dtypes = {"flag": torch.bool, "scalar": torch.float16, "grid": torch.int16, "maybe": torch.int8}
    assert {name: records[0][name].dtype for name in dtypes} == dtypes
    (batch,) = up.TfdsPipe(folder, "train", batch_size=3)
    assert plain(batch) == columns_of(expected)
    assert {n: type(c) for n, c in batch.items()} == {n: kind[3] for n, kind in kinds(0).items()}


def test_every_way_to_read_gives_the_same_values(tmp_path):
    folder, expected = zoo(tmp_path)
    pipe = up.TfdsPipe(folder, "train")
    assert plain([pipe.as_map()[i] for i in range(3)]) == expected
    assert plain(next(iter(pipe.replace(batch_size=3, collate=list)))) == expected
    (batch,) = pipe.replace(batch_size=3, transform=lambda record, rng: record)
    assert plain(batch) == columns_of(expected)
    for batch_size in (None, 3):
        loader = DataLoader(pipe.replace(batch_size=batch_size), None, num_workers=1)
        assert plain(list(loader)) == ([columns_of(expected)] if batch_size else expected)
    # Torch's own collation stacks, so it takes only records of one shape.
    alike = up.TfdsPipe(folder, "+".join(["train[2:]"] * 4), ["video", "text", "steps", "nested"])
    for workers in (0, 2):
        for batch in DataLoader(alike, 2, num_workers=workers):
            assert batch["video"].shape == (2, 2, 3, 2, 3)
            assert plain(batch) == {name: columns_of(expected[2:] * 2)[name] for name in batch}


def test_choosing_features_and_replacing_their_decoding(tmp_path):
    folder, expected = zoo(tmp_path)

    def last(features):
        return plain(list(up.TfdsPipe(folder, "train", features))[-1])

    assert last(["pair/en", "steps", "a/b"]) == {
        "pair": {"en": "yes"},
        "steps": expected[2]["steps"],
        "a/b": 2,
    }
    record = last(
        {
            "pair/de": ENCODED,
            "pair": None,
            "steps": {"seen/image": ENCODED},
            "steps/small": up.ImageFeature((4, 4), layout="hwc", key="steps/seen/image"),
            "nested": up.FixedLenFeature((), torch.uint8),
            "rows": up.VarLenFeature(torch.int64),
            "number": up.OriginFeature(),
        }
    )
    assert np.shape(record["steps"].pop("small")) == (2, 4, 4, 3)
    assert record == {
        "pair": {"de": b"ja", "en": "yes"},
        "steps": {"seen": {"image": list(map(png, noise(2, 2, 3, 3, seed=2)))}},
        "nested": [[], [9, 9]],
        "rows": [7] * 4,
        "number": 2,
    }
    for features, message in [
        (["step"], r"no feature 'step' \(did you mean 'steps'\?\)"),
        (["a"], "no feature 'a'"),
        ([], "features is empty"),
        ({"pair": ENCODED}, "'pair' holds other features.* such as 'pair/de'"),
        ({"depth": up.ImageFeature()}, "is an image of floats"),
        ({"pair/de": None, "pair": up.OriginFeature()}, "already names a dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            last(features)
    with pytest.raises(TypeError, match="must be None, or a spec"):
        last({"text": bytes})


def test_what_cannot_be_decoded_says_how_to_leave_it_out(tmp_path):
    features = {"id": tensor("int64"), "in": {"mesh": ("Mesh", {}), "x": TEXT}, "all": {"y": TEXT}}
    record = {"id": [1], "in/mesh/points": [0.5], "in/x": [b"x"], "all/y": [b"\xff"]}
    folder = one_split(tmp_path, features, [record])
    advice = r"'in/mesh', of class 'Mesh', can't be .* features=\['id', 'in/x', 'all'\]"
    with pytest.raises(ValueError, match=advice):
        up.TfdsPipe(folder, "train")
    # The value that is no text isn't asked for, and so is never looked at.
    specs = {"in/x": None, "points": up.VarLenFeature(torch.float32, "in/mesh/points")}
    assert plain(list(up.TfdsPipe(folder, "train", specs))) == [{"in": {"x": "x"}, "points": [0.5]}]


@settings(max_examples=80)
@given(
    size=st.tuples(st.integers(1, 6), st.integers(1, 20), st.integers(1, 4)),
    dtype=st.sampled_from([np.uint8, np.uint16]),
    filters=st.lists(st.integers(0, 4), min_size=1, max_size=4),
    chunk_bytes=st.integers(1, 300),
    declared=st.booleans(),
)
def test_plain_pngs(tmp_path_factory, size, dtype, filters, chunk_bytes, declared):
    # Few distinct values make the ties that Paeth's filter must break in its own order.
    frames = np.stack([noise(*size, dtype=dtype), noise(*size, dtype=dtype) % 4])
    feature = image(*(size if declared else [None] * 3), dtype=dtype.__name__)
    records = [{"x": [png(frame, filters, chunk_bytes)]} for frame in frames]
    folder = one_split(tmp_path_factory.mktemp("png"), {"x": feature}, records)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("PIL.Image.open")  # which would hide a failure of the native decoder
        assert plain(list(up.TfdsPipe(folder, "train", batch_size=2))) == [{"x": chw(frames)}]


def test_images_get_the_declared_channels_and_dtype(tmp_path):
    gray, rgba, deep = noise(4, 5, 1), noise(4, 5, 4), noise(4, 5, 1, dtype=np.uint16)
    opaque, two = np.full_like(gray, 255), np.uint8([[[9, 8, 7], [1, 2, 3]]])
    jpeg = encode(picture(16, 24))
    cases = [
        (image(4, 5, 3), png(gray), gray.repeat(3, 2)),
        (image(None, None, 3), png(rgba), rgba[..., :3]),
        (image(4, 5, 4), png(gray), np.dstack([gray, gray, gray, opaque])),
        (image(4, 5, 1), png(deep), deep >> 8),
        (image(4, None, 1, dtype="uint16"), png(gray), gray.astype(int) * 257),
        (image(1, 2, 3), encode(two, "GIF"), two),
        (image(16, 24, 3), jpeg, up.vision.decode_image(jpeg, layout="hwc").numpy()),
    ]
    features, record, expected = (
        dict(zip("abcdefg", part, strict=True)) for part in zip(*cases, strict=True)
    )
    folder = one_split(tmp_path, features, [{name: [data] for name, data in record.items()}])
    assert plain(list(up.TfdsPipe(folder, "train"))) == [{n: chw(p) for n, p in expected.items()}]


SMALL = noise(2, 2, 3)
FLAT, LENGTHS = "x/ragged_flat_values", "x/ragged_row_lengths_0"


@pytest.mark.parametrize(
    ("feature", "sound", "bad", "message"),
    [
        *(
            (
                sequence(image(2, 2, channels)),
                {"x": [png(SMALL)]},
                {"x": [png(SMALL), bad]},
                message,
            )
            for channels in (3, 4)
            for bad, message in [
                (png(noise(3, 2, 3)), "3 high and 2 wide, but its declared shape"),
                (encode(noise(2, 8, 3)), "2 high and 8 wide"),
                (encode(noise(2, 8, 3), "BMP"), "2 high and 8 wide"),
                (png(SMALL)[:-30], "can't be decoded"),
                (png(SMALL, [5]), "can't be decoded"),
                (png(SMALL, change=lambda rows: rows[:-1]), "can't be decoded"),
                (b"", "no known image format"),
            ]
        ),
        (
            sequence(image(2, 2, 3), 1),
            {"x": [png(SMALL)]},
            {"x": [png(SMALL)] * 2},
            "holds 2 items, but its sequence has the length 1",
        ),
        *(
            (
                sequence(sequence(tensor("int64"))),
                {FLAT: [1, 2], LENGTHS: [2]},
                {FLAT: [1, 2], LENGTHS: lengths},
                "don't add up to the 2 items",
            )
            for lengths in ([1], [3, -1], [2**62] * 4 + [2])
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_value_is_named_and_costs_only_its_record(tmp_path, feature, sound, bad, message):
    folder = one_split(tmp_path, {"x": feature}, [sound, bad, sound])
    items, error = until_error(up.TfdsPipe(folder, "train"))
    assert len(items) == 1 and error
    with pytest.raises(up.ParseError, match=f"00001: record 1 at byte offset .*'x.*{message}"):
        raise error
    with pytest.warns(UserWarning, match="Skipped"):
        (batch,) = up.TfdsPipe(folder, "train", on_error="skip", batch_size=3)
    assert plain(batch) == columns_of(plain(items * 2))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("batch_size", [None, 2])
def test_complex_tensors(tmp_path, dtype, batch_size):
    values = np.array([[1 + 2j, -0.5j], [3, 4 - 1j]], dtype)
    features = {
        "one": tensor(dtype, encoding="bytes"),
        "rows": tensor(dtype, None, 2, encoding="zlib"),
        "any": tensor(dtype, None, None, encoding="bytes"),
        "steps": sequence(tensor(dtype, 2, encoding="bytes")),
    }
    record = {
        "one": [values[0, 0].tobytes()],
        "rows": [zlib.compress(values.tobytes())],
        "any/value": [values.tobytes()],
        "any/shape": [2, 2],
        "steps": [row.tobytes() for row in values],
    }
    pipe = up.TfdsPipe(one_split(tmp_path, features, [record] * 2), "train", batch_size=batch_size)
    item = next(iter(pipe))
    item = {name: column[1] for name, column in item.items()} if batch_size else item
    assert {value.dtype for value in item.values()} == {getattr(torch, dtype)}
    assert plain(item) == {**dict.fromkeys(features, values.tolist()), "one": 1 + 2j}


@pytest.mark.parametrize(
    ("feature", "other", "expected"),
    [(TEXT, {}, [b"\xff", b""]), (sequence(TEXT), {"in/x": [b"a"]}, [[b"\xff"], [b"a"]])],
)
def test_text_that_is_not_utf8_names_the_spec_that_reads_it(tmp_path, feature, other, expected):
    folder = one_split(tmp_path, {"in": {"x": feature}}, [{"in/x": [b"\xff"]}, other])
    _, error = until_error(up.TfdsPipe(folder, "train"))
    features = eval(re.search("features=(.*) reads it", str(error))[1], dict(vars(up)))
    assert [plain(item["in"]["x"]) for item in up.TfdsPipe(folder, "train", features)] == expected


def test_without_features_json_they_are_inferred(tmp_path):
    records = [
        {
            "image": [png(noise(2, 2, 1))],
            "image/filename": [b"a.png"],
            "label": [1],
            "objects/area": (float, [0.5] * count),
            "blob": [b"\xff"],
            "n/ragged_flat_values": [4],
            "n/ragged_row_lengths_0": [0, 1],
            "rgb": [png(noise(2, 2, 1))],
        }
        for count in (1, 2)
    ]
    folder = prepare(tmp_path, None, {"train": [records[:1]], "test": [[], records[1:]]})
    (folder / "label.labels.txt").write_text("no\nyes\n")
    (folder / "rgb.image.json").write_text('{"encoding_format": "png", "shape": [-1, -1, 3]}')
    with pytest.warns(UserWarning, match="has no features.json, so its features were inferred"):
        pipe = up.TfdsPipe(folder, "train")
    assert pipe.info.class_names == {"label": ["no", "yes"]}
    assert plain(next(iter(pipe))) == {
        "image": chw(noise(2, 2, 1)),
        "image/filename": "a.png",
        "label": 1,
        "objects": {"area": [0.5]},
        "blob": b"\xff",
        "n": [[], [4]],
        "rgb": chw(noise(2, 2, 1).repeat(3, 2)),
    }


def test_a_description_of_other_records_is_noticed(tmp_path):
    folder = one_split(tmp_path, {"tokens": sequence(tensor("int64"))}, [{"token": [1]}])
    with pytest.raises(up.ParseError, match="has the key 'tokens'; they have 'token'"):
        assert plain(list(up.TfdsPipe(folder, "train"))) == [{"tokens": []}]


def test_passes_that_are_left_while_they_decode(tmp_path):
    code = """
        import gc, sys, uringpipe as up
        gc.freeze()
        for _ in range(30):
            steps = iter(up.TfdsPipe(sys.argv[1], "train", threads=2))
            next(steps), next(steps)
            del steps
            gc.collect()
    """
    records = [{"x": [encode(picture())] * 8}] * 6
    folder = one_split(tmp_path, {"x": sequence(image(150, 203, 3))}, records)
    assert script(code, folder).stderr == ""


def test_pngs_need_no_other_package(tmp_path):
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["cv2", "PIL", "google", "tensorflow", "fsspec"]))
        import uringpipe as up
        print(len(list(up.TfdsPipe(sys.argv[1], "train"))))
    """
    assert script(code, zoo(tmp_path)[0]).stdout == "3\n"


@pytest.mark.parametrize("name", ["zoo", "episodes"])
def test_what_tensorflow_read(name, backend, corpus_folder):
    folder = corpus_folder / "tfds" / name
    facts = json.loads((corpus_folder / "tfds/expected.json").read_text())[name]

    def planar(value, key=""):
        if isinstance(value, dict):
            return {key: planar(item, key) for key, item in value.items()}
        return chw(np.array(value)) if key in ("image", "mask") else value

    for split, rows in facts["rows"].items():
        expected = list(map(planar, rows))
        assert plain(list(up.TfdsPipe(folder, split))) == expected
        assert plain(list(up.TfdsPipe(folder, split, batch_size=99))) == [columns_of(expected)]
    for split, ids in facts["ids"].items():
        assert [record["id"] for record in up.TfdsPipe(folder, split, ["id"])] == ids
