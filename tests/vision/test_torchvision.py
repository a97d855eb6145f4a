"""torchvision's transforms in a pipe, and torchvision as the oracle for `antialias=True`."""

import io
import pickle
import random

import numpy as np
import pytest
import torch
from pictures import encode, picture
from PIL import Image
from recipes import torchvision_module

import uringpipe as up

pytestmark = pytest.mark.torchvision


@pytest.fixture(scope="module")
def v2():
    return torchvision_module("torchvision.transforms.v2")


@pytest.fixture
def pipe(tmp_path):
    with up.RecordWriter(tmp_path / "a") as writer:
        for number in range(16):
            writer.write({"image": encode(picture(60, 80)), "id": number})
    features = {"id": up.FixedLenFeature((), torch.int64), "image": up.ImageFeature()}
    return up.ExamplePipe(tmp_path / "a", features, batch_size=4)


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_antialias_is_torchvisions_validation_recipe(v2, interpolation):
    rng = np.random.default_rng(0)
    mode = getattr(v2.InterpolationMode, f"BI{interpolation.upper()}")
    for _ in range(60):
        height, width = rng.integers(20, 600, 2).tolist()
        shorter, side = rng.integers(16, 260, 2).tolist()
        noise = rng.integers(0, 60, (height, width, 3))
        data = encode((picture(height, width) * 0.75 + noise).astype(np.uint8), quality=92)
        recipe = v2.Compose([v2.Resize(shorter, mode), v2.CenterCrop(side), v2.PILToTensor()])
        how = {"resize": shorter, "crop": "center", "interpolation": interpolation}
        feature = up.ImageFeature((side, side), antialias=True, **how)
        found = up.vision.Decode(feature)({"image": data})["image"]
        difference = (found.float() - recipe(Image.open(io.BytesIO(data)))).abs()
        assert difference.mean() < 0.05 and difference.max() <= 2, (height, width, shorter, side)


class Holding(torch.nn.Module):
    def __init__(self, transform):
        super().__init__()
        self.transform = transform

    def forward(self, record):
        return record | {"image": self.transform(record["image"])}


def recipes(v2):
    from torchvision import transforms as v1

    noisy = [v2.RandomResizedCrop(24), v2.RandomOrder([v2.RandAugment(), v2.ColorJitter(0.4)])]
    noisy += [
        v2.ToDtype(torch.float32, scale=True),
        v2.GaussianNoise(),
        v2.RandomErasing(1, value="random"),
    ]
    for_pillow = [v1.RandomResizedCrop(24), v1.ColorJitter(0.4), v1.ToTensor()]
    return {
        "transform": v2.Compose(noisy),
        "sequential": torch.nn.Sequential(*noisy),
        "augment": pickle.loads(pickle.dumps(up.vision.Augment(v2.Compose(noisy)))),
        "module": Holding(v2.Compose(noisy)),
        "first api": up.vision.Augment(v1.Compose(for_pillow)),
    }


@pytest.mark.parametrize("name", ["transform", "sequential", "augment", "module", "first api"])
def test_draws_depend_on_the_record_and_the_epoch_alone(v2, pipe, name):
    def pixels(pipe):
        batches = list(pipe)
        assert all(list(batch) == ["id", "image"] for batch in batches)
        assert batches[0]["image"].shape == (4, 3, 24, 24) and batches[0]["image"].max() < 9
        pairs = (
            pair for batch in batches for pair in zip(batch["id"], batch["image"], strict=True)
        )
        return {int(number): image.numpy().tobytes() for number, image in pairs}

    pipe, before = pipe.replace(transform=recipes(v2)[name]), torch.get_rng_state()
    expected = pixels(pipe.replace(threads=1))
    assert torch.equal(torch.get_rng_state(), before)
    assert len(set(expected.values())) == 16
    assert pixels(pipe.replace(threads=5, shuffle=True)) == expected == pixels(pipe) != pixels(pipe)


@pytest.mark.parametrize("four_fields", [False, True])
def test_a_dropped_box_takes_its_mask_and_labels_along(v2, four_fields):
    steps = [v2.CenterCrop((30, 20)), v2.RandomHorizontalFlip(1), v2.SanitizeBoundingBoxes()]
    boxes = torch.tensor([[32.0, 0, 39, 9], [12, 4, 18, 10], [20, 10, 40, 20]])
    masks = torch.arange(1, 4, dtype=torch.uint8).view(3, 1, 1).expand(3, 30, 40)
    image = torch.from_numpy(picture(30, 40)).permute(2, 0, 1)
    fields = dict(zip("wxyz", boxes.T, strict=True)) if four_fields else {"boxes": boxes}
    record = {"image": image, "mask": image[:1], "masks": masks, **fields}
    record |= {"n": torch.tensor([7, 8, 9]), "s": [b"a", b"b", b"c"]}
    augment = up.vision.Augment(
        v2.Compose(steps), mask="mask", masks="masks", boxes=list(fields), labels=["n", "s"]
    )
    result = augment(record)
    assert {type(value) for value in result.values()} == {torch.Tensor, list}
    assert torch.equal(result["image"], image[..., 10:30].flip(2))
    assert torch.equal(result["mask"], result["image"][:1])
    moved = torch.stack([result[name] for name in fields], 1).view(-1, 4)
    assert moved.tolist() == [[12, 4, 18, 10], [0, 10, 10, 20]]
    assert (result["n"].tolist(), result["s"]) == ([8, 9], [b"b", b"c"])
    assert torch.equal(result["masks"], masks[1:, :, :20])
    for count in (0, 1):
        few = augment({k: v if k in ("image", "mask") else v[:count] for k, v in record.items()})
        assert few["masks"].shape == (0, 30, 20) and few["mask"].shape == (1, 30, 20)
        assert few["s"] == [] and len(few["n"]) == len(few[next(iter(fields))]) == 0


def test_augment_keeps_a_layout_and_decodes_bytes(v2):
    augment, pixels = up.vision.Augment(v2.RandomVerticalFlip(1), image=0), picture()
    assert np.array_equal(augment((pixels,))[0], pixels[::-1])
    assert np.array_equal(augment((pixels[..., 0],))[0], pixels[::-1, :, 0])
    assert np.array_equal(augment((encode(pixels, "PNG"),))[0].permute(1, 2, 0), pixels[::-1])


def test_frames_and_deep_masks_keep_their_shape_and_type(v2):
    frames = torch.arange(120, dtype=torch.uint8).view(2, 3, 4, 5)
    mask = np.arange(20, dtype=np.uint16).reshape(1, 4, 5) * 3000
    record = {"image": frames, "mask": torch.from_numpy(mask)}
    result = up.vision.Augment(v2.RandomVerticalFlip(1), mask="mask")(record)
    assert torch.equal(result["image"], frames.flip(2)) and result["mask"].dtype == torch.uint16
    assert np.array_equal(result["mask"].numpy(), record["mask"].numpy()[:, ::-1])


def test_what_would_go_wrong_in_silence_is_refused(v2):
    from torchvision import transforms as v1

    with pytest.raises(TypeError, match="can't move masks or boxes"):
        up.vision.Augment(v1.RandomHorizontalFlip(), mask="mask")
    record = {"image": picture(), "boxes": torch.tensor([[0.1, 0.1, 0.5, 0.5]]), "n": [1]}
    forgetful = v2.SanitizeBoundingBoxes(labels_getter=None)
    with pytest.raises(ValueError, match="in pixels"):
        up.vision.Augment(v2.RandomHorizontalFlip(), boxes="boxes")(record)
    record["boxes"] = torch.tensor([[5.0, 5, 5, 5]])
    with pytest.raises(ValueError, match="labels_getter"):
        up.vision.Augment(forgetful, boxes="boxes", labels="n")(record)


def test_uint16_images_keep_their_values_and_their_white(v2):
    values = np.random.default_rng(0).integers(0, 2, (3, 20, 30)).astype(np.uint16) * 60000
    record = {"image": torch.from_numpy(values)}
    flipped = up.vision.Augment(v2.RandomHorizontalFlip(1))(record)["image"]
    assert flipped.dtype == torch.uint16 and np.array_equal(flipped, values[..., ::-1])
    scaled = v2.Compose([v2.RandomHorizontalFlip(1), v2.ToDtype(torch.float32, scale=True)])
    assert np.allclose(up.vision.Augment(scaled)(record)["image"], values[..., ::-1] / 65535)
    cubic = v2.Resize(33, v2.InterpolationMode.BICUBIC)
    exact = cubic(record["image"].float()).clamp(0, 65535)
    assert (up.vision.Augment(cubic)(record)["image"].float() - exact).abs().max() <= 1


@pytest.mark.parametrize("recipe", ["plain", "with a mask", "for pillow"])
def test_several_images_and_clips_share_their_draws(v2, recipe):
    from torchvision import transforms as v1

    transform = {
        "plain": v2.Compose([v2.RandomCrop(9), v2.RandAugment()]),
        "with a mask": v2.Compose([v2.RandomCrop(9), v2.RandomHorizontalFlip()]),
        "for pillow": v1.Compose([v1.RandomCrop(9), v1.ColorJitter(0.5), v1.PILToTensor()]),
    }[recipe]
    frame = torch.from_numpy(picture(20, 30)).permute(2, 0, 1)
    record = {"a": frame, "b": frame.expand(5, -1, -1, -1), "c": [frame, frame], "m": frame[0]}
    mask = "m" if recipe == "with a mask" else None
    for seed in range(6):
        augment = up.vision.Augment(transform, image=["a", "b", "c"], mask=mask)
        moved = augment(record, np.random.default_rng(seed))
        alone = moved["a"]
        assert moved["b"].shape == (5, 3, 9, 9) and type(moved["c"]) is list
        assert all(torch.equal(each, alone) for each in (moved["a"], *moved["b"], *moved["c"]))
        assert not mask or torch.equal(moved["m"], alone[0])


def test_keypoints_move_and_follow_their_boxes(v2):
    crop = [v2.CenterCrop((20, 10)), v2.RandomHorizontalFlip(1)]
    points = torch.tensor([[[1.0, 1, 5], [2, 2, 6]], [[12, 3, 7], [14, 5, 8]]])
    record = {"image": torch.zeros(2, 3, 20, 30), "mask": torch.zeros(2, 20, 30), "n": [7, 8]}
    record |= {"boxes": torch.tensor([[0.0, 0, 5, 5], [11, 1, 15, 9]]), "points": points}
    fields = {"mask": "mask", "keypoints": "points", "labels": "n"}
    by_boxes = v2.Compose([*crop, v2.SanitizeBoundingBoxes()])
    moved = up.vision.Augment(by_boxes, boxes="boxes", **fields)(record)
    assert moved["points"].tolist() == [[[7, 3, 7], [5, 5, 8]]] and moved["n"] == [8]
    assert moved["mask"].shape == (2, 20, 10), "a clip as long as there are boxes lost a frame"
    record["points"] = points[:, 0]
    by_points = v2.Compose([*crop, v2.SanitizeKeyPoints("default")])
    moved = up.vision.Augment(by_points, boxes=(), **fields)(record)
    assert moved["points"].tolist() == [[7, 3, 7]] and moved["n"] == [8]
    with pytest.raises(ValueError, match="labels_getter"):
        up.vision.Augment(v2.Compose([*crop, v2.SanitizeKeyPoints()]), boxes=(), **fields)(record)


def test_a_bare_transform_finds_the_image_and_its_layout(v2, pipe, tmp_path):
    from torchvision import transforms as v1

    flipped = next(iter(pipe.replace()))["image"][0].flip(2)
    first_api = v1.Compose([v1.RandomHorizontalFlip(1), v1.PILToTensor()])
    for_records = v1.Compose([lambda record: record["image"], v1.RandomHorizontalFlip(1)])
    assert torch.equal(next(iter(pipe.replace(transform=first_api)))["image"][0], flipped)
    assert torch.equal(next(iter(pipe.replace(transform=for_records)))[0], flipped)
    features = {"id": up.FixedLenFeature((), torch.int64), "image": up.ImageFeature(layout="hwc")}
    record = next(
        iter(up.ExamplePipe(tmp_path / "a", features, transform=v2.RandomHorizontalFlip(1)))
    )
    assert torch.equal(record["image"], flipped.permute(1, 2, 0))


def test_a_step_that_draws_from_pythons_generator_has_the_records_own(v2, pipe):
    def jitter(image):
        return image + random.randrange(200)

    pipe = pipe.replace(transform=up.vision.Augment(v2.Compose([v2.Identity(), jitter])))
    one, many = (torch.cat([b["image"] for b in pipe.replace(threads=n)]) for n in (1, 4))
    assert torch.equal(one, many) and len(one.unique(dim=0)) > 8
