"""Each native step of torchvision's against torchvision, in both APIs and on each kind of input."""

import re

import numpy as np
import pytest
import torch
from pictures import encode
from PIL import Image
from recipes import (
    MEAN,
    STD,
    assert_close,
    assert_same_at_the_edges,
    assert_same_distribution,
    assert_same_outcomes,
    assert_same_pixels,
    by_library,
    decoding,
    is_native,
    native,
    photograph,
    torchvision_module,
    with_its_mask,
)

import uringpipe as up

pytestmark = [pytest.mark.torchvision, pytest.mark.filterwarnings("ignore:The transform `ToTensor")]

v1 = torchvision_module("torchvision.transforms")
v2 = torchvision_module("torchvision.transforms.v2")
tv_tensors = torchvision_module("torchvision.tv_tensors")
NEAREST, EXACT, LINEAR, CUBIC, BOX, HAMMING, LANCZOS = (
    v1.InterpolationMode[name]
    for name in ("NEAREST", "NEAREST_EXACT", "BILINEAR", "BICUBIC", "BOX", "HAMMING", "LANCZOS")
)
both_apis = pytest.mark.parametrize("api", [v1, v2], ids=["v1", "v2"])


def step(name, *arguments, **options):
    shown = ",".join([*map(str, arguments), *(f"{k}={v}" for k, v in options.items())])
    return pytest.param(
        lambda api: getattr(api, name)(*arguments, **options), id=f"{name}({shown})"
    )


MOVES = [
    *(step("Resize", size) for size in (64, [200], (31, 170), (113, 40))),
    *(step("Resize", 70, how) for how in (NEAREST, EXACT)),
    step("Resize", 80, max_size=90),
    step("Resize", 57, antialias=False),
    *(step("CenterCrop", size) for size in (64, (50, 33), (120, 99), 201)),
    step("RandomResizedCrop", (40, 50), (2, 2), (1.7, 1.7)),
    step("RandomResizedCrop", 60, (2, 2), (0.6, 0.7)),
    step("RandomHorizontalFlip", 1),
    step("RandomHorizontalFlip", 0),
    step("RandomVerticalFlip", 1),
    *(step("Pad", each) for each in (3, (2, 5), (1, 2, 3, 4), (-4, 3, 5, -1))),
    *(step("Pad", (5, 0, 9, 7), padding_mode=mode) for mode in ("edge", "reflect", "symmetric")),
    *(step("RandomRotation", (angle, angle)) for angle in (0, 17.3, 180)),
    step("RandomRotation", (-33, -33), LINEAR, center=(20, 31)),
    step("RandomAffine", (12, 12), scale=(0.83, 0.83), shear=(7, 7, -11, -11)),
    step(
        "RandomAffine",
        (-5, -5),
        scale=(1.3, 1.3),
        shear=(9, 9),
        interpolation=LINEAR,
        center=(3, 50),
    ),
]
COLOURS = [
    *(
        step("ColorJitter", **{name: (factor, factor)})
        for name in ("brightness", "contrast", "saturation")
        for factor in (0, 0.63, 1.41)
    ),
    *(step("ColorJitter", hue=(turn, turn)) for turn in (-0.5, -0.07, 0.001, 0.31)),
    step("Grayscale"),
    step("Grayscale", 3),
    step("RandomGrayscale", 1),
    *(step("GaussianBlur", size, sigma) for size, sigma in ((23, 2.0), (3, 0.1), ((9, 1), 5.0))),
    step("RandomInvert", 1),
]
ON_LEVELS = [
    step("Resize", (200, 61), CUBIC),
    step("Resize", 150, CUBIC, antialias=False),
    step("Pad", 4, fill=200),
    step("RandomRotation", (40, 40), LINEAR, fill=(9, 130, 255)),
    step("RandomAffine", (40, 40), fill=77),
    *(step("RandomSolarize", threshold, 1) for threshold in (0, 127.5, 192)),
    *(step("RandomPosterize", bits, 1) for bits in (1, 5, 8)),
    *(step("RandomAdjustSharpness", factor, 1) for factor in (0, 0.4, 2)),
    step("RandomAutocontrast", 1),
    step("RandomEqualize", 1),
]
ON_PILLOW = [
    *(step("Resize", size, how) for size in (50, 190) for how in (BOX, HAMMING, LANCZOS, 3)),
    step("Pad", (170, 2), padding_mode="reflect"),
    step("Pad", 2, fill=(1, 2, 3)),
    *(step("RandomRotation", (angle, angle), expand=True) for angle in (0, 25, 90, 200, 270)),
    step("RandomRotation", (-90, -90)),
    step("RandomRotation", (61, 61), CUBIC, expand=True, center=(10, 12), fill=255),
]


@both_apis
@pytest.mark.filterwarnings("ignore:Anti-alias option")
@pytest.mark.parametrize("make", MOVES + COLOURS + ON_LEVELS + ON_PILLOW)
def test_on_a_pillow_image(api, make):
    assert_same_pixels(transform := make(api), levels=0.1, shift=0.05)
    if not isinstance(getattr(transform, "fill", 0), tuple):
        assert_same_at_the_edges(transform)


@both_apis
@pytest.mark.parametrize("make", MOVES + COLOURS + ON_LEVELS)
def test_on_bytes(api, make):
    assert_same_pixels(api.Compose([api.PILToTensor(), make(api)]))


@both_apis
@pytest.mark.parametrize("make", MOVES + COLOURS)
def test_on_floats(api, make):
    assert_same_pixels(
        api.Compose([api.ToTensor(), make(api)]), levels=0.5, shift=0.5, unit=1 / 255
    )


@pytest.mark.parametrize(
    "steps",
    [
        [v1.ToTensor(), v1.Normalize(MEAN, STD, inplace=True)],
        [v1.PILToTensor(), v1.ConvertImageDtype(torch.float16), v1.RandomHorizontalFlip(1)],
        [v1.ToTensor(), v1.ToPILImage()],
        [v1.Grayscale(), v1.ToTensor(), v1.Normalize([0.5], [0.25])],
        [v2.ToImage(), v2.ToDtype(torch.bfloat16, scale=True), v2.Normalize(MEAN, STD)],
        [v2.ToImage(), v2.ToDtype(torch.float64), v2.Identity(), v2.ToPureTensor()],
        [v2.ToImage(), v2.ToDtype({tv_tensors.Image: torch.int64, "others": None})],
        [v2.ToDtype(torch.float32)],
        [v2.CenterCrop(50), torch.nn.Sequential(v2.PILToTensor(), v2.ToDtype(torch.int16, True))],
    ],
)
def test_conversions_are_exact(steps):
    assert_same_pixels(v1.Compose(steps), levels=0)


@pytest.mark.parametrize(
    "steps",
    [
        [
            v2.RandomHorizontalFlip(1),
            v2.CenterCrop((51, 40)),
            v2.Resize(77),
            v2.CenterCrop((20, 31)),
        ],
        [v2.RandomHorizontalFlip(1), v2.Resize(64, NEAREST), v2.RandomHorizontalFlip(1)],
        [v2.Resize(90), v2.Resize((40, 41), CUBIC), v2.RandomHorizontalFlip(1), v2.CenterCrop(45)],
        [v2.RandomInvert(1), v2.Pad(5, fill={Image.Image: 9}), v2.Resize(33), v2.RandomEqualize(1)],
    ],
)
def test_steps_that_share_a_pass(steps):
    assert_same_pixels(v2.Compose(steps), levels=0.1)


RANDOM = [
    step("RandomResizedCrop", 16),
    step("RandomResizedCrop", 16, (0.7, 1), (1.5, 4)),
    step("RandomCrop", (20, 24)),
    step("RandomCrop", 28, (9, 0, 2, 5), fill=255),
    step("RandomCrop", (36, 20), 1, pad_if_needed=True, padding_mode="reflect"),
    step("RandomHorizontalFlip", 0.2),
    step("RandomRotation", (-10, 50), expand=True),
    step("RandomAffine", 0, (0.4, 0.1)),
    step("RandomAffine", 20, None, (0.5, 1.2), (-5, 30, -20, 0)),
    step("ColorJitter", 0.9, 0.9, 0.9, 0.2),
    step("GaussianBlur", 9),
    step("RandAugment", 3, 15),
    step("TrivialAugmentWide"),
    *(step("AutoAugment", policy) for policy in v1.AutoAugmentPolicy),
]


@pytest.mark.parametrize("make", RANDOM)
def test_draws(make):
    assert_same_distribution(make(v2), count=700)


@pytest.mark.parametrize(
    "make", [each for each in RANDOM if re.match("RandomCrop|.*SVHN", each.id)]
)
def test_draws_where_the_first_api_keeps_other_attributes(make):
    assert_same_distribution(make(v1), count=700)


@both_apis
def test_draws_of_containers(api):
    dark, gray = api.ColorJitter((0.5, 0.5)), api.RandomSolarize(100, 1)
    choice = api.RandomChoice([api.CenterCrop(9), api.Resize((20, 12)), api.Pad(1)], [5, 2, 1])
    steps = [api.RandomApply([api.RandomOrder([dark, gray])], 0.7), choice]
    assert_same_distribution(api.Compose(steps))


@pytest.mark.parametrize(
    ("api", "value", "erases_first"),
    [(v1, 0, True), (v1, "random", False), (v2, (3.0, -2.0, 1.0), False), (v2, "random", True)],
)
def test_draws_of_erasing(api, value, erases_first):
    steps = [api.Normalize(MEAN, STD), api.RandomErasing(0.8, (0.1, 0.7), (0.2, 2), value)]
    transform = api.Compose([api.ToTensor(), *steps[:: -1 if erases_first else 1]])
    assert_same_distribution(transform, unit=1 / 64, count=700)


def test_erasing_levels():
    assert_same_distribution(v2.Compose([v2.RandomErasing(1, value=200), v2.RandomInvert(1)]))


def test_noise_is_normal_and_independent():
    erasing = v2.RandomErasing(1, (0.8, 0.8), (0.75, 0.75), "random")
    ours = native(v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32), erasing]))
    black = encode(np.zeros((300, 400, 3), np.uint8), "PNG")
    first, second = (image[:, image[0] != 0] for image in (ours(black, 0), ours(black, 1)))
    assert abs(first.mean()) < 0.01 and abs(first.std() - 1) < 0.01
    assert abs((first**4).mean() - 3) < 0.1
    rows = torch.cat([first[:, 1:], second[:1, 1:], first[:1, :-1]])
    assert (torch.corrcoef(rows) - torch.eye(5)).abs().max() < 0.02


@pytest.mark.parametrize(("api", "on_tensor"), [(v1, False), (v2, False), (v2, True)])
@pytest.mark.parametrize(
    ("make", "count"),
    [
        (step("RandAugment", 1, 9, interpolation=LINEAR).values[0], 300),
        (step("RandAugment", 1, 19, fill=(1, 200, 90)).values[0], 300),
        (step("TrivialAugmentWide", 3, LINEAR, 128).values[0], 800),
    ],
)
def test_each_operation_of_a_policy(api, make, count, on_tensor):
    steps = [api.PILToTensor()] * on_tensor + [make(api)]
    assert_same_outcomes(api.Compose(steps), count, levels=1 if on_tensor else 0.3)


@both_apis
def test_a_crop_larger_than_the_image_is_refused(api):
    with pytest.raises(ValueError, match="larger than"):
        by_library(api.RandomCrop((120, 9)), photograph())
    with pytest.raises(up.ParseError, match=r"RandomCrop of 9x120 is larger .* 150x113"):
        native(api.RandomCrop((120, 9)))(photograph())


class Darker(v2.CenterCrop):
    def forward(self, image):
        return super().forward(image).point(lambda level: level // 2)


@pytest.mark.parametrize(
    "steps",
    [
        [Darker(20), v2.ToImage()],
        [v2.Lambda(lambda image: image.rotate(90)), v2.CenterCrop(20)],
        [v2.ToImage(), v2.RandomRotation((9, 9), expand=True)],
        [v1.ToTensor(), v1.Resize(200, CUBIC)],
        [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.Pad(2)],
        [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.Grayscale()],
        [v2.RandomApply([v2.ToImage()], 1 - 1e-9)],
        [v2.ToImage(), v2.RandomPerspective(0, 1), v2.ToDtype(torch.half)],
    ],
)
def test_a_step_without_a_native_form_is_left_to_the_library(steps):
    transform = v1.Compose([v2.RandomHorizontalFlip(1), *steps])
    assert not is_native(transform)
    assert_close(decoding(transform)(photograph()), by_library(transform, photograph()), 0)


def test_a_parameter_of_a_later_release_is_not_passed_over():
    def init(self, size, corner=None):
        v2.CenterCrop.__init__(self, size)
        self.corner = corner

    later = type("CenterCrop", (v2.CenterCrop,), {"__init__": init, "__module__": "torchvision"})
    native(later(9))
    assert not is_native(later(9, "top"))


def test_a_step_in_python_is_seeded_by_the_record():
    decode = up.vision.Decode(up.ImageFeature(transform=v2.RandomPerspective(p=1)))
    before = torch.get_rng_state()
    a, b, c = (
        decode({"image": photograph()}, np.random.default_rng(n))["image"] for n in (1, 1, 2)
    )
    assert torch.equal(a, b) and not torch.equal(a, c)
    assert torch.equal(before, torch.get_rng_state())


def test_a_recipe_for_boxes_is_refused():
    with pytest.raises(ValueError, match=r"vision\.Augment"):
        native(v2.Compose([v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()]))


@pytest.mark.parametrize("last", [v2.TrivialAugmentWide(), v2.RandomPerspective(0.4, 1, NEAREST)])
def test_a_mask_moves_with_its_image(tmp_path, last):
    labels = np.kron(np.random.default_rng(0).integers(0, 2, (4, 5)), np.ones((40, 40), int))
    image, mask = encode(np.uint8(labels * 255), "PNG"), encode(np.uint16(labels * 700), "PNG")
    moves = [v2.RandomResizedCrop(96, (0.4, 1)), v2.RandomHorizontalFlip(), v2.RandomRotation(30)]
    steps = [v2.ColorJitter(0.1), *moves, v2.GaussianBlur(3), last, v2.ToImage()]
    for record in with_its_mask(tmp_path / "a", v2.Compose(steps), image, mask, 30):
        a, b = record["image"][0].numpy(), record["mask"][0].numpy()
        assert b.dtype == np.uint16 and set(np.unique(b)) <= {0, 700}
        if np.ptp(a) > 200 and a[b > 0].mean() > 128:  # unless the policy changed the levels
            assert ((a > 120) == (b > 0)).mean() > 0.9


def test_a_policy_moves_a_mask_exactly_as_its_image(tmp_path):
    labels = np.kron(np.random.default_rng(0).integers(0, 2, (4, 5)), np.ones((10, 10), np.uint8))
    image, mask = encode(np.uint8(labels * 255), "PNG"), encode(np.uint8(labels), "PNG")
    records = with_its_mask(tmp_path / "a", v2.TrivialAugmentWide(), image, mask, 100)
    moved = [each for each in records if not np.array_equal(each["mask"][0], labels)]
    assert 20 < len(moved) < 50  # five of its fourteen operations move pixels
    assert all(torch.equal(each["image"][0] // 255, each["mask"][0]) for each in moved)


def test_a_masks_fill(tmp_path):
    pad = v2.Pad(1, fill={tv_tensors.Mask: 255, "others": 3})
    black = encode(np.zeros((2, 2), np.uint8), "PNG")
    assert native(pad)(black)[:, 0, 0].tolist() == [3, 3, 3]
    assert native(pad, target="mask")(black)[:, 0, 0].tolist() == [255]
    with pytest.raises(TypeError, match="can't follow the step abs"):
        with_its_mask(tmp_path / "a", v1.Compose([v1.Lambda(abs), pad]), black, black, 1)


CROP_AND_FLIP = [v2.RandomCrop(40), v2.RandomHorizontalFlip()]
FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]


def noise(image):
    return image + torch.rand_like(image) / 100


@pytest.mark.parametrize(
    "left, right, mode",
    [
        (v2.Compose([*FLOATS, noise, *CROP_AND_FLIP]), None, "gray"),
        (
            v2.Compose(CROP_AND_FLIP),
            v2.Compose([*CROP_AND_FLIP, *FLOATS, v2.RandomAutocontrast(1)]),
            "rgb",
        ),
    ],
)
def test_a_stereo_pair_stays_aligned(tmp_path, left, right, mode):
    board = np.kron(np.random.default_rng(0).integers(0, 2, (4, 5)), np.ones((16, 16), int))
    with up.RecordWriter(tmp_path / "a") as writer:
        for _ in range(8):
            writer.write(dict.fromkeys(("left", "right"), encode(np.uint8(board * 255), "PNG")))
    features = {
        "left": up.ImageFeature(transform=left),
        "right": up.ImageFeature(transform=right or left, mode=mode),
    }
    for record in up.ExamplePipe(tmp_path / "a", features):
        assert torch.equal(*(image[0] > image.max() / 2 for image in record.values()))


def test_a_change_within_a_steps_tensor_is_followed():
    step = v1.Normalize(torch.zeros(3), torch.ones(3))
    decode = up.vision.Decode(up.ImageFeature(transform=v1.Compose([v1.ToTensor(), step])))
    before = decode({"image": photograph()})["image"]
    step.mean += 1
    assert torch.equal(decode({"image": photograph()})["image"], before - 1)


def test_augment_takes_a_compose_with_a_step_that_wraps_albumentations():
    flip = pytest.importorskip("albumentations").HorizontalFlip(p=1)

    def flipped(image):
        return flip(image=np.array(image))["image"]

    image = torch.arange(90, dtype=torch.uint8).view(3, 5, 6)
    augment = up.vision.Augment(v1.Compose([flipped, v1.ToTensor()]))
    assert torch.equal(augment({"image": image})["image"], image.flip(2) / 255)
