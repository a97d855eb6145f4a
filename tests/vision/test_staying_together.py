"""Masks, boxes and stereo pairs move with their images under albumentations, or are refused."""

import io
import random
import threading
import types

import albumentations as A
import numpy as np
import pytest
import torch
from pictures import encode
from PIL import Image
from recipes import assert_close, decoding, photograph, with_its_mask

import uringpipe as up

Feature = up.ImageFeature
BYTES = up.FixedLenFeature((), bytes)
CROP = A.Compose([A.RandomCrop(20, 20)])
LABELS = np.kron(np.random.default_rng(0).integers(0, 2, (4, 5)), np.ones((16, 16))).astype("u1")
BOARD = encode(np.dstack([LABELS * 200 + 20] * 3), "PNG")
BOXES = np.array([[10, 10, 60, 50], [70, 30, 140, 100], [5, 80, 30, 110]], np.float32)


@pytest.fixture
def path(tmp_path):
    record = {"image": BOARD, "right": BOARD, "mask": encode(LABELS, "PNG"), "boxes": [1.0] * 4}
    record |= {"half": encode(LABELS[::2, ::2], "PNG"), "half bmp": encode(LABELS[::2, ::2], "BMP")}
    with up.RecordWriter(tmp_path / "a") as writer:
        for _ in range(8):
            writer.write(record)
    return tmp_path / "a"


def assert_aligned(records):
    pairs = [(record["image"][0] > 120, record["mask"][0] == 1) for record in records]
    assert all(torch.equal(*pair) for pair in pairs)
    assert len({image.numpy().tobytes() for image, _ in pairs}) > 3


class Roll(A.DualTransform):
    def get_params_dependent_on_data(self, params, data):
        return {"by": np.random.randint(50) + int(data["image"].sum()) % 7}

    def apply(self, image, by, **_):
        return np.roll(image, by, 1)


def brighter(image, **_):
    return image + 1


class OwnCall(A.HorizontalFlip):
    def __call__(self, **data):
        assert data["image"].any(), "it was shown no pixels"
        return super().__call__(**data)


@pytest.mark.parametrize(
    "steps",
    [
        [A.RandomCrop(40, 40), Roll(p=1), A.ColorJitter(0.05, 0.05, 0, 0), A.RandomRotate90()],
        [A.CropNonEmptyMaskIfExists(20, 20), A.ToTensorV2()],
        [A.RandomCrop(20, 20), OwnCall()],
        [A.OneOf([A.RandomCrop(20, 20), Roll()], p=1), A.Lambda(image=brighter)],
    ],
)
def test_a_mask_follows_steps_in_python(tmp_path, steps):
    assert_aligned(with_its_mask(tmp_path / "a", A.Compose(steps), BOARD, encode(LABELS, "PNG"), 9))


def test_a_fill_that_a_mask_cannot_hold_is_the_librarys():
    for fill in (-1, 300):
        pad = A.Compose([A.PadIfNeeded(70, 80, fill_mask=fill)])
        ours = decoding(pad, target="mask")(encode(LABELS, "PNG"))
        assert np.array_equal(ours[0], pad(image=LABELS, mask=LABELS)["mask"])


def test_other_features_change_no_pair(path):
    small = A.Compose([A.RandomCrop(9, 9)])
    features = {
        "right": Feature(transform=CROP),
        "small": Feature(transform=small, key="image"),
        "whole": Feature(key="image"),
        "mask": Feature(transform=CROP, target="mask"),
        "image": Feature(transform=CROP),
    }
    records = list(up.ExamplePipe(path, features))
    assert_aligned(records)
    assert all(torch.equal(record["image"], record["right"]) for record in records)


@pytest.mark.parametrize("key", ["half", "half bmp"])
@pytest.mark.parametrize("recipe", [CROP, A.Compose([Roll()]), None])
def test_a_mask_of_another_size_is_refused(path, key, recipe):
    how = {"transform": recipe} if recipe else {"size": (9, 9), "crop": "center"}
    features = {"image": Feature(**how), "mask": Feature(**how, target="mask", key=key)}
    with pytest.raises(up.ParseError, match=r"record 0 .* size 40x32 and its image 80x64"):
        list(up.ExamplePipe(path, features))


def test_a_mask_that_is_only_stretched_may_have_any_size(path):
    mask = Feature((32, 40), flip=True, target="mask", key="half")
    features = {"image": Feature((64, 80), flip=True), "mask": mask}
    for record in up.ExamplePipe(path, features):
        assert torch.equal(record["image"][0, ::2, ::2] > 120, record["mask"][0] == 1)


@pytest.mark.parametrize(
    ("others", "transform", "message"),
    [
        ({"mask": Feature((20, 20), target="mask")}, None, "wouldn't move with"),
        ({"mask": Feature(mode="unchanged")}, None, "wouldn't move with"),
        ({"mask": BYTES}, None, "would stay behind"),
        ({"boxes": up.VarLenFeature(torch.float32)}, None, "would stay behind"),
        (
            {"corners": up.VarLenFeature(torch.float32, key="boxes")},
            up.vision.Augment(A.Compose([A.NoOp()], A.BboxParams("coco")), boxes="corners"),
            "would stay behind",
        ),
    ],
)
@pytest.mark.parametrize("image", [Feature(transform=CROP), Feature(flip=True)])
def test_what_would_stay_behind_is_refused(path, image, others, transform, message):
    with pytest.raises(ValueError, match=message):
        list(up.ExamplePipe(path, {"image": image, **others}, transform=transform))


def test_a_mask_in_another_stage_is_refused(path):
    mask, image = Feature(transform=CROP, target="mask"), Feature(transform=CROP)
    stored = up.ExamplePipe(path, {"image": BYTES, "mask": BYTES})
    decode = up.vision.Decode(mask, field="mask")
    plain = {"image": BYTES, "mask": Feature(target="mask")}
    for make in (
        lambda: up.rebatch(stored, 4, decode={"mask": mask}),
        lambda: stored.replace(transform=decode),
        lambda: stored.replace(transform=lambda record, rng: decode(record, rng)),
        lambda: up.ExamplePipe(path, plain, transform=up.vision.Decode(image)),
    ):
        with pytest.raises(ValueError, match="mask"):
            list(make())
    (batch,) = up.rebatch(stored, 8, decode={"image": image, "mask": mask})
    assert torch.equal(batch["image"][:, :1] > 120, batch["mask"] == 1)


MOVES = [
    A.RandomCrop(120, 160, pad_if_needed=True, fill=9),
    A.RandomResizedCrop((40, 50)),
    A.RandomSizedBBoxSafeCrop(60, 50),
    A.BBoxSafeRandomCrop(),
    A.LongestMaxSize(70),
    A.SmallestMaxSize(170),
    A.RandomScale(0.4, p=1),
    A.Resize(30, 70),
    A.PadIfNeeded(140, 170, position="random", border_mode=4),
    A.Affine((0.8, 1.2), rotate=(-20, 20), shear=(-9, 9), p=1),
    A.Affine(rotate=(-20, 20), fit_output=True, p=1),
    A.Rotate(30, p=1),
    A.Rotate(30, crop_border=True, p=1),
    A.Sequential([A.HorizontalFlip(), A.VerticalFlip(), A.Transpose(), A.RandomRotate90()], p=1),
    A.D4(),
]


@pytest.mark.parametrize("move", MOVES, ids=lambda move: type(move).__name__)
def test_an_image_with_boxes_is_moved_as_the_library_moves_it(move):
    compose = A.Compose([move, A.Normalize(), A.ToTensorV2()], A.BboxParams("pascal_voc", ["n"]))
    pixels = np.array(Image.open(io.BytesIO(photograph())))
    augment = up.vision.Augment(compose, boxes="boxes")
    for seed in range(3):
        record = {"image": photograph(), "boxes": BOXES, "n": [0, 1, 2]}
        ours = augment(record, np.random.default_rng(seed))
        rng = np.random.default_rng(seed)
        compose.set_random_state(rng, random.Random(int(rng.integers(2**63))))
        theirs = compose(image=pixels, bboxes=BOXES, n=[0, 1, 2])
        assert_close(ours["image"], theirs["image"], 0.5, unit=1 / 57)
        np.testing.assert_allclose(ours["boxes"], theirs["bboxes"], atol=1e-3)
        assert ours["n"] == list(map(int, theirs["n"]))


def test_boxes_that_are_shares_are_not_taken_for_pixels():
    augment = up.vision.Augment(A.Compose([A.NoOp()], A.BboxParams("pascal_voc")), boxes="boxes")
    with pytest.raises(ValueError, match="takes boxes in pixels"):
        augment({"image": photograph(), "boxes": BOXES / 150})


def test_a_compose_in_the_users_own_code_draws_for_the_record(path):
    def crop(record):
        return CROP(image=record["image"].numpy())["image"]

    pipe = up.ExamplePipe(path, {"image": Feature(layout="hwc")}, transform=crop, batch_size=8)
    state = CROP.py_random.getstate()
    (one,), (many,), (again,), (later,) = (
        pipe.replace(threads=1),
        pipe.replace(threads=4),
        pipe,
        pipe,
    )
    assert torch.equal(one, many) and torch.equal(one, again) and not torch.equal(one, later)
    assert len(one.unique(dim=0)) > 3 and CROP.py_random.getstate() == state


@pytest.mark.parametrize("way", ["set", "twins"])
def test_code_that_repeats_a_seed_gets_the_same_draws(path, way):
    twins = [A.Compose([A.RandomCrop(20, 20)], seed=7) for _ in range(2)]

    def prepare(record):
        seed = np.random.randint(1000)
        for name, compose in zip(record, twins, strict=True):
            if way == "set":
                compose.set_random_seed(seed)
            record[name] = np.atleast_3d(compose(image=np.array(record[name]))["image"])
        return {name: torch.from_numpy(value).permute(2, 0, 1) for name, value in record.items()}

    features = {name: Feature(layout="pillow", target=name) for name in ("image", "mask")}
    assert_aligned(up.ExamplePipe(path, features, transform=prepare, threads=3))


def test_augment_takes_a_wrapper():
    class Wrapper:
        def __init__(self):
            self.steps = A.Compose([A.HorizontalFlip(p=1)], A.BboxParams("pascal_voc", ["labels"]))

        def __call__(self, image, bboxes, labels):
            return self.steps(image=255 - image, bboxes=bboxes, labels=labels)

    record = {"image": photograph(), "boxes": BOXES, "labels": torch.tensor([4, 5, 6])}
    moved = up.vision.Augment(Wrapper(), boxes="boxes")(record)
    assert torch.equal(moved["image"], 255 - up.vision.decode_image(photograph()).flip(2))
    assert moved["boxes"][0].round().tolist() == [90, 10, 140, 50]


def assert_one_picture(records, *names):
    """Each of the fields holds the board, and it was moved in several ways."""
    records = list(records)
    for record in records:
        first, *others = (record[name][0] > record[name].max() / 2 for name in names)
        assert all(torch.equal(first, other) for other in others)
    assert len({record[names[0]].numpy().tobytes() for record in records}) > 3


NOISE = A.GaussNoise((0.01, 0.02), p=1)
NOISY = A.Compose([NOISE, A.RandomCrop(40, 40), A.HorizontalFlip()])


def test_a_pair_stays_aligned_when_a_step_draws_for_each_channel(path):
    right = Feature(transform=NOISY, mode="gray")
    pipe = up.ExamplePipe(path, {"image": Feature(transform=NOISY), "right": right})
    assert_one_picture(pipe, "image", "right")


def test_a_pair_stays_aligned_when_only_one_side_has_a_program(path):
    moves = [A.RandomCrop(40, 40), A.HorizontalFlip()]
    recipes = {"image": A.Compose(moves), "right": A.Compose([*moves, NOISE])}
    pipe = up.ExamplePipe(path, {name: Feature(transform=r) for name, r in recipes.items()})
    assert_one_picture(pipe, "image", "right")


class InTurn:
    def __init__(self, *composes):
        self.composes = composes

    def __call__(self, **data):
        for compose in self.composes:
            data = compose(**data)
        return data


def test_each_compose_of_a_wrapper_moves_all_targets(path):
    wrapper = InTurn(A.Compose([A.RandomCrop(40, 40)]), A.Compose([A.D4()]))
    augment = up.vision.Augment(wrapper, image=["image", "right"], mask="mask")
    pipe = up.ExamplePipe(path, dict.fromkeys(("image", "right", "mask"), BYTES), transform=augment)
    assert_one_picture(pipe, "image", "right", "mask")


def test_a_wrappers_later_compose_drops_labels_with_their_boxes():
    steps = [A.NoOp()], [A.Crop(0, 0, 65, 65)]
    wrapper = InTurn(*(A.Compose(each, A.BboxParams("pascal_voc")) for each in steps))
    record = {"image": np.zeros((120, 150, 3), np.uint8), "boxes": BOXES, "labels": [7, 8, 9]}
    moved = up.vision.Augment(wrapper, boxes="boxes", labels="labels")(record)
    assert moved["labels"] == [7] and len(moved["boxes"]) == 1


def test_a_compose_that_is_hidden_in_a_wrapper_is_refused_for_a_pair():
    hidden = up.vision.Augment(InTurn(CROP, InTurn(NOISY)), image=["image", "right"])
    with pytest.raises(ValueError, match="didn't find"):
        hidden({"image": BOARD, "right": BOARD})


def test_a_function_may_take_and_return_an_image_and_its_mask(path):
    def both(picture, labels):
        moved = CROP(image=picture, mask=labels)
        return moved["image"], moved["mask"]

    features = {name: Feature(transform=both, target=name) for name in ("image", "mask")}
    assert_aligned(up.ExamplePipe(path, features))


def test_a_raw_image_and_its_mask_go_through_python_together(tmp_path):
    with up.RecordWriter(tmp_path / "a") as writer:
        for _ in range(8):
            pixels = np.dstack([LABELS * 200 + 20] * 3)
            writer.write({"image": pixels.tobytes(), "mask": LABELS.tobytes()})
    features = {
        name: Feature(transform=NOISY, target=name, raw=(*LABELS.shape, channels))
        for name, channels in (("image", 3), ("mask", 1))
    }
    assert_aligned(up.ExamplePipe(tmp_path / "a", features))


def test_an_empty_mask_leaves_its_image_whole(tmp_path):
    with up.RecordWriter(tmp_path / "a") as writer:
        for mask in (b"", encode(LABELS, "PNG")):
            writer.write({"image": BOARD, "mask": mask})
    pipe = up.ExamplePipe(tmp_path / "a", {"image": BYTES, "mask": BYTES})
    features = {name: Feature(transform=NOISY, target=name) for name in ("image", "mask")}
    (batch,) = up.rebatch(pipe, 2, decode=features)
    assert batch["image"][0].any() and not batch["mask"][0].any() and batch["mask"][1].any()


def test_a_step_keeps_the_users_own_objects(path):
    class Scheduled(A.ImageOnlyTransform):
        def __init__(self):
            super().__init__(p=1)
            self.lock = threading.Lock()
            self.schedule = types.SimpleNamespace(level=1)
            self.seen = []

        def apply(self, image, **_):
            self.seen.append(self.schedule.level)
            self.schedule.level += 1
            return image

    step = Scheduled()
    list(up.ExamplePipe(path, {"image": Feature(transform=A.Compose([step]))}, threads=1))
    assert step.seen == list(range(1, 9))


def two_views(image):
    return [image.rotate(random.uniform(0, 90)), {"turn": random.random()}]


@pytest.mark.parametrize("transform", [CROP, A.Compose([NOISE], seed=3), two_views])
def test_decode_gives_the_same_batch_by_column_and_by_record(path, transform):
    decode = up.vision.Decode(Feature(transform=transform))
    (by_column,) = up.ExamplePipe(path, {"image": BYTES}, transform=decode, batch_size=8)
    (by_record,) = up.ExamplePipe(path, transform=decode, batch_size=8)
    assert type(by_record["image"]) is type(by_column["image"])
    torch.testing.assert_close(by_record["image"], by_column["image"], rtol=0, atol=0)
