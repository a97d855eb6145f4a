"""Recipes as people write them, over torchvision, against the same code in plain Python."""

import copy
import dataclasses
import io
import pickle
import random
import sys
import threading
import types

import numpy as np
import pytest
import torch
from data_sets import ROOT
from pictures import encode
from PIL import Image
from recipes import (
    MEAN,
    STD,
    assert_close,
    assert_same_distribution,
    by_library,
    decoding,
    is_native,
    photograph,
    torchvision_module,
    with_its_mask,
)

import uringpipe as up

v1 = torchvision_module("torchvision.transforms")
v2 = torchvision_module("torchvision.transforms.v2")
F = torchvision_module("torchvision.transforms.functional")
tv_tensors = torchvision_module("torchvision.tv_tensors")
models = torchvision_module("torchvision.models")

pytestmark = pytest.mark.torchvision

NEAREST = v1.InterpolationMode.NEAREST
BOXES = torch.tensor([[10.0, 10, 60, 50], [70, 30, 140, 100], [5, 80, 30, 110]])


@pytest.fixture(scope="module")
def pasted():
    """The recipes that the benchmark times."""
    sys.path.insert(0, str(ROOT / "benchmarks"))
    try:
        return torchvision_module("pasted_recipes")
    finally:
        sys.path.remove(str(ROOT / "benchmarks"))


def written(path, count=1, **fields):
    with up.RecordWriter(path) as writer:
        for _ in range(count):
            writer.write({"image": photograph(), **fields})
    return path


def opened(data):
    return Image.open(io.BytesIO(data)).convert("RGB")


def reseeded(code):
    """With a seed of its own, code has the library's draws, and so plain Python's pixels."""

    def run(value):
        random.seed(5), np.random.seed(5), torch.manual_seed(5)
        return code(value)

    return run


def leaves(result):
    if isinstance(result, dict):
        return leaves(list(result.values()))
    if isinstance(result, list | tuple):
        return [leaf for each in result for leaf in leaves(each)]
    return [torch.as_tensor(result).as_subclass(torch.Tensor)]


def assert_same_results(ours, theirs):
    for a, b in zip(leaves(ours), leaves(theirs), strict=True):
        if a.ndim == 3:
            assert_close(a, b, 1, 0.5, unit=1 / 57)
        else:
            torch.testing.assert_close(a, b)


@pytest.mark.parametrize(
    "name",
    [
        "Preset",
        "three_augment",
        "linear_probe",
        "with_functions",
        "TwoViews",
        "TenViews",
        "numpy_crop",
    ],
)
def test_for_the_same_draws_the_pixels_are_those_of_plain_python(pasted, name):
    code = reseeded(getattr(pasted, name)())
    assert_same_results(decoding(code)(photograph()), code(opened(photograph())))


@pytest.mark.parametrize("name", ["own_boxes", "torchvision_boxes"])
def test_boxes_are_those_of_plain_python(pasted, tmp_path, name):
    code, labels = reseeded(getattr(pasted, name)), torch.arange(3)
    features = {
        "image": up.ImageFeature(layout="pillow"),
        "boxes": up.FixedLenFeature((3, 4), torch.float32),
        "labels": up.VarLenFeature(torch.int64),
    }
    path = written(tmp_path / "a", boxes=BOXES, labels=labels)
    ((ours,),) = up.ExamplePipe(path, features, transform=code, batch_size=1, collate=list)
    assert type(ours["image"]) is torch.Tensor
    record = {"image": opened(photograph()), "boxes": BOXES, "labels": labels}
    assert_same_results(ours, code(record))


def test_a_function_that_returns_its_corner(pasted):
    code = reseeded(pasted.with_corner)
    assert_same_results(decoding(code)(photograph()), code(opened(photograph())))


def test_the_draws_of_containers_with_the_users_own_steps(pasted):
    own = [pasted.Gray(), pasted.Solarize(), pasted.Blur(), v1.RandomInvert(1)]
    steps = [
        pasted.OneTryCrop(24, (0.3, 1)),
        v1.RandomChoice(own, p=[4, 1, 2, 1]),
        v2.RandomApply([lambda image: image.rotate(90), v1.ColorJitter(0.5)], 0.3),
        v1.RandomOrder([v1.CenterCrop(20), lambda image: image.resize((22, 30))]),
    ]
    assert_same_distribution(v1.Compose(steps), count=500, run=decoding)


@pytest.mark.parametrize("step", ["RandomPhotometricDistort", "RandomChannelPermutation"])
def test_the_draws_of_changes_of_colour(step):
    assert_same_distribution(getattr(v2, step)(), count=500)


def test_the_draws_of_a_crop_by_overlap():
    step, image = v2.RandomIoUCrop(trials=5), opened(photograph())
    record = {"image": image, "boxes": BOXES}
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(113, 150))
    augment = up.vision.Augment(step, boxes="boxes")
    torch.manual_seed(0)
    ours = [augment(record, np.random.default_rng(seed)) for seed in range(400)]
    theirs = [step({"image": image, "boxes": boxes}) for _ in range(400)]
    a, b = (
        np.array([[*r["image"].size, *r["boxes"].flatten().tolist()] for r in results])
        for results in (ours, theirs)
    )
    assert (np.abs(a.mean(0) - b.mean(0)) < 4 * b.std(0) * np.sqrt(2 / 400)).all()


def test_steps_with_boxes_read_no_pixels(pasted, tmp_path):
    def prepare(record):
        result = pasted.torchvision_boxes(record | {"boxes": BOXES, "labels": torch.arange(3)})
        return result["image"].pending is not None, record["image"].pending is not None

    features = {"image": up.ImageFeature(layout="pillow")}
    assert set(up.ExamplePipe(written(tmp_path / "a", 12), features, transform=prepare)) == {(1, 1)}


@pytest.mark.parametrize(
    "step",
    [
        v2.RandomZoomOut(fill=(1, 2, 3), p=1),
        v2.RandomIoUCrop(),
        v2.RandomResizedCrop(40),
        v2.RandomCrop(200, pad_if_needed=True, fill=7),
        v2.Resize(60, max_size=70),
        v2.ScaleJitter((90, 90)),
        v2.RandomShortestSize([50, 60], 100),
        v2.Compose([v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1)]),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_tensor_moves_beside_boxes_without_its_pixels(step):
    def moved(image):
        boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(113, 150))
        return step(v2.functional.to_image(image), boxes)

    def checked(image):
        assert moved(image)[0].pending is not None
        return reseeded(moved)(image)

    ours, theirs = decoding(checked)(photograph()), reseeded(moved)(opened(photograph()))
    assert_close(ours[0], theirs[0].as_subclass(torch.Tensor), 0.3)
    assert torch.equal(ours[1], theirs[1])


def in_place(image):
    tensor = F.to_tensor(image)
    alias = tensor.contiguous()
    tensor.mul_(2).sub_(1)
    tensor[:, :9] = 0
    alias.unsqueeze_(0)
    return tensor


def ignoring_the_result(change):
    def code(image):
        tensor = F.to_tensor(image)
        alias = tv_tensors.Image(tensor)
        change(tensor)
        return alias

    return code


IN_PLACE = [
    lambda tensor: F.normalize(tensor, MEAN, STD, inplace=True),
    lambda tensor: F.normalize(tensor, MEAN, STD),
    lambda tensor: tensor.mul_(0.5),
    lambda tensor: tensor.zero_(),
    v1.Normalize(MEAN, STD, inplace=True),
    v2.Compose([v2.Normalize(MEAN, STD, inplace=True), v2.CenterCrop(9)]),
    v2.Compose([v2.RandomHorizontalFlip(1), v2.Normalize(MEAN, STD, inplace=True)]),
]
TENSOR_CODE = [
    *map(ignoring_the_result, IN_PLACE),
    in_place,
    models.ResNet50_Weights.IMAGENET1K_V2.transforms(),
    lambda image: F.to_tensor(image) * 2 - 1,
    lambda image: 1 - F.pil_to_tensor(image).float().div(255).half(),
    lambda image: F.pil_to_tensor(image) + 200,
    lambda image: F.normalize(F.to_tensor(image), torch.tensor(MEAN), STD),
    lambda image: torch.tensor(F.to_tensor(image).tolist()),
    lambda image: torch.as_tensor(F.to_tensor(image), dtype=torch.float64),
    lambda image: torch.from_numpy(np.array(F.to_tensor(image).numpy())),
    lambda image: torch.cat([F.to_tensor(image), F.to_tensor(F.hflip(image))]),
    lambda image: torch.zeros(3, 113, 150).copy_(F.to_tensor(image)),
    lambda image: pickle.loads(pickle.dumps(copy.deepcopy(F.to_tensor(image)))),
    lambda image: F.to_tensor(image).as_subclass(tv_tensors.Mask).flip(1),
    lambda image: v2.functional.vertical_flip(v2.functional.to_image(image)),
    lambda image: tv_tensors.Image(F.pil_to_tensor(image) / 255).mean(0, keepdim=True),
    lambda image: F.to_pil_image(F.to_tensor(image)).rotate(180),
    lambda image: v1.Compose([v1.ToTensor(), v1.Normalize(MEAN, STD), v1.Pad(2)])(image),
    lambda image: v2.Pad(3, fill={Image.Image: 200, "others": 0})((image, 1))[0],
    lambda image: torch.stack([F.to_tensor(crop) for crop in v1.FiveCrop(20)(image)])[3],
    lambda image: F.adjust_hue(F.adjust_gamma(image, 1.5), 0.2),
    v1.Compose([lambda image: Image.fromarray(np.array(image)[5:]), v1.ToTensor()]),
]


@pytest.mark.parametrize("code", TENSOR_CODE)
def test_awkward_code_on_tensors(tmp_path, code):
    features = {"image": up.ImageFeature(transform=code)}
    (batch,) = up.ExamplePipe(written(tmp_path / "a", 2), features, batch_size=2)
    theirs = by_library(code, photograph())
    assert_close(batch["image"][1], theirs, 0.1, unit=1 / 57 if theirs.is_floating_point() else 1)


@pytest.mark.filterwarnings("ignore:To copy construct")
def test_a_tensor_is_never_read_past_its_class():
    ours = decoding(lambda image: torch.tensor(F.to_tensor(image)))(photograph())
    assert torch.equal(ours, by_library(F.to_tensor, photograph()))


@dataclasses.dataclass(frozen=True, slots=True)
class Sample:
    inner: object


@pytest.mark.parametrize("way", ["feature", "pillow"])
def test_tensors_within_the_users_objects_are_rendered_with_the_batch(tmp_path, way):
    def code(image):
        return Sample(types.SimpleNamespace(views=[F.to_tensor(image)]))

    pipe = up.ExamplePipe(written(tmp_path / "a"), {"image": up.ImageFeature(transform=code)})
    if way == "pillow":
        features = {"image": up.ImageFeature(layout="pillow")}
        pipe = up.ExamplePipe(
            tmp_path / "a", features, transform=lambda r: {"image": code(r["image"])}
        )
    (batch,) = pipe.replace(batch_size=1)
    (tensor,) = batch["image"][0].inner.views
    assert type(tensor) is torch.Tensor and torch.equal(
        tensor, by_library(F.to_tensor, photograph())
    )


def test_a_step_that_is_changed_or_made_for_each_image():
    crop, sizes = v1.CenterCrop(9), iter(range(10, 99))

    def changing(image):
        crop.size = (next(sizes), 5)
        return crop(image), v1.Compose([v1.Resize((next(sizes), 7))])(image)

    run = decoding(changing)
    assert [[view.shape[1] for view in run(photograph())] for _ in "ab"] == [[10, 11], [12, 13]]


def test_a_change_within_a_module_list_is_followed(tmp_path):
    steps = torch.nn.ModuleList([v1.CenterCrop(9)])
    features = {"image": up.ImageFeature(transform=v1.RandomApply(steps, 1))}
    pipe = up.ExamplePipe(written(tmp_path / "a"), features)
    assert next(iter(pipe))["image"].shape == (3, 9, 9)
    steps[0].size = (4, 5)
    assert next(iter(pipe))["image"].shape == (3, 4, 5)


def test_customised_steps_run_as_their_library_would_run_them(monkeypatch):
    hooked, replaced, crop = v2.CenterCrop(9), v1.RandomCrop(9), v1.RandomResizedCrop(9)
    container = v1.RandomApply([v1.CenterCrop(9)], 1)
    steps = hooked, replaced, container, crop
    assert all(map(is_native, steps))
    hooked.register_forward_hook(lambda step, inputs, image: image.rotate(90))
    container.register_forward_pre_hook(lambda step, inputs: inputs[0].rotate(180))
    replaced.get_params = lambda image, size: (1, 2, 3, 4)
    monkeypatch.setattr(v1.RandomResizedCrop, "get_params", staticmethod(lambda *_: (4, 3, 9, 9)))
    for step in steps:
        for code in (step, v1.Compose([step]), lambda image, step=step: step(image)):
            assert torch.equal(decoding(code)(photograph()), by_library(code, photograph()))


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_the_wrappers_change_nothing_for_other_images_and_threads(tmp_path):
    recipe = v1.Compose([v1.RandomCrop(9), v1.ToTensor(), v1.Normalize(MEAN, STD)])
    image, results = opened(photograph()), []

    def plainly():
        torch.manual_seed(3)
        top, left, *_ = v1.RandomCrop.get_params(image, (9, 9))
        torch.manual_seed(3)
        results.append((recipe(image), top, left))

    def beside(deferred):
        thread = threading.Thread(target=plainly)
        thread.start()
        thread.join()
        return recipe(deferred)

    decoding(beside)(photograph())
    plainly()
    for result, top, left in results:
        pixels = torch.from_numpy(np.array(image)[top : top + 9, left : left + 9]).permute(2, 0, 1)
        assert type(result) is torch.Tensor
        torch.testing.assert_close(result, up.vision.normalize(pixels))
    scripted = torch.jit.script(torch.nn.Sequential(v1.CenterCrop(4), v1.Normalize(MEAN, STD)))
    assert scripted(torch.ones(3, 9, 9)).shape == (3, 4, 4)
    assert torch.equal(pickle.loads(pickle.dumps(F.to_tensor))(image), F.to_tensor(image))


@pytest.mark.parametrize("size", [(2**31, 2**31), 2**31])
def test_a_size_past_the_limit_is_refused(size):
    with pytest.raises((ValueError, up.ParseError), match="over the limit of 134217728 pixels"):
        decoding(v2.Resize(size))(photograph())


def test_a_recipe_that_starts_with_to_pil_image(tmp_path):
    recipe = v1.Compose([v1.ToPILImage(), v1.CenterCrop(9), v1.ToTensor()])
    theirs = recipe(np.array(opened(photograph())))
    assert torch.equal(decoding(recipe)(photograph()), theirs)
    for value in (np.array(opened(photograph())), photograph()):
        assert torch.equal(up.vision.Augment(recipe)({"image": value})["image"], theirs)


def test_many_bands():
    bands = torch.arange(13 * 40 * 40).view(13, 40, 40).byte()
    feature = {"raw": (13, 40, 40), "mode": "unchanged"}
    flipped = decoding(v2.RandomHorizontalFlip(1), **feature)(bands.numpy().tobytes())
    assert torch.equal(flipped, bands.flip(2))
    with pytest.raises(ValueError, match=r"can't hold \(13, 40, 40\) values"):
        up.vision.Augment(v1.ToTensor())({"image": bands})


# Masks

LABELS = np.kron(np.random.default_rng(0).integers(0, 2, (4, 5)), np.ones((16, 16))).astype("u1")
BOARD = encode(np.dstack([LABELS * 200 + 20] * 3), "PNG")


def palette_mask():
    mask = Image.fromarray(LABELS)
    mask.putpalette([0, 0, 0, 128, 0, 0, *range(254 * 3 % 256)])
    return encode(mask, "PNG")


def assert_aligned(records):
    results = set()
    for record in records:
        image, mask = (torch.tensor(np.asarray(record[name])) for name in ("image", "mask"))
        image = image.permute(2, 0, 1) if image.shape[-1] == 3 else image
        assert torch.equal(image[0] > 120, mask.reshape(image.shape[1:]) == 1)
        results.add(image.numpy().tobytes())
    assert len(results) > 3


class Rolled(v2.Transform):
    def make_params(self, flat_inputs):
        return {"by": np.random.randint(50)}

    def transform(self, value, params):
        if isinstance(value, Image.Image):
            return Image.fromarray(np.roll(np.array(value), params["by"], 1))
        return tv_tensors.wrap(value.roll(params["by"], -1), like=value)


def joint(image, mask):
    corner = v1.RandomCrop.get_params(image, (20, 20))
    return F.crop(image, *corner), torch.as_tensor(np.array(F.crop(mask, *corner))).long()


@pytest.mark.parametrize("recipe", [v2.Compose([Rolled(), v2.RandomCrop(20)]), joint])
def test_an_image_and_its_mask_go_through_the_code_together(tmp_path, recipe):
    assert_aligned(with_its_mask(tmp_path / "a", recipe, BOARD, palette_mask(), 8))


def test_a_dtype_for_masks_counts(tmp_path):
    dtypes = {tv_tensors.Mask: torch.int64, "others": None}
    recipe = v2.Compose([v2.RandomCrop(20), v2.ToImage(), v2.ToDtype(dtypes)])
    records = list(with_its_mask(tmp_path / "a", recipe, BOARD, palette_mask(), 8))
    assert_aligned(records)
    assert records[0]["mask"].dtype == torch.int64 and records[0]["mask"].shape == (1, 20, 20)


@pytest.mark.parametrize("way", ["seed", "state"])
def test_code_that_repeats_its_draws_for_the_mask(tmp_path, way):
    moves = v1.Compose([v1.RandomHorizontalFlip(), v1.RandomCrop(20)])

    def prepare(record):
        seed, state = np.random.randint(2**31), way == "state" and torch.get_rng_state()
        for name in record:
            torch.manual_seed(seed) if way == "seed" else torch.set_rng_state(state)
            record[name] = moves(record[name])
        return record

    path = written(tmp_path / "a", 8, image=BOARD, mask=palette_mask())
    features = {name: up.ImageFeature(layout="pillow", target=name) for name in ("image", "mask")}
    assert_aligned(up.ExamplePipe(path, features, transform=prepare))


def test_deep_images_move_with_those_beside_them(tmp_path):
    path = written(tmp_path / "a", 8, image=BOARD, mask=encode(LABELS.astype("u2"), "PNG"))
    crop = v2.RandomCrop(20)
    deep = up.ImageFeature(transform=crop, mode="unchanged")
    assert_aligned(up.ExamplePipe(path, {"image": up.ImageFeature(transform=crop), "mask": deep}))


def test_augment_takes_a_wrapper():
    class Preset:
        def __init__(self):
            self.steps = v2.Compose([v2.RandomHorizontalFlip(1), v2.PILToTensor()])

        def __call__(self, image, target):
            return self.steps(image, target)

    augment = up.vision.Augment(Preset(), boxes="boxes", labels="labels")
    moved = augment({"image": photograph(), "boxes": BOXES, "labels": ["a", "b", "c"]})
    assert torch.equal(moved["image"], by_library(F.hflip, photograph()))
    assert moved["boxes"][0].tolist() == [90, 10, 140, 50] and moved["labels"] == ["a", "b", "c"]
