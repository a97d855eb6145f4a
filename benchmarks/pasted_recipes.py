"""Augmentation in the styles of well-known training code. None of it knows of uringpipe."""

import math
import random
from collections.abc import Callable
from typing import Any

import vision_libraries  # noqa: F401

# isort: split
import albumentations as A
import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import functional as F
from torchvision.transforms import v2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BICUBIC = T.InterpolationMode.BICUBIC

Recipe = Callable[..., Any]
Record = dict[str, Any]


def _floats() -> list[Any]:
    return [T.ToTensor(), T.Normalize(MEAN, STD)]


class Preset:
    """A class that holds a Compose, as torchvision's presets do."""

    def __init__(self) -> None:
        crop = T.RandomResizedCrop(224, antialias=True)
        floats = T.PILToTensor(), T.ConvertImageDtype(torch.float), T.Normalize(MEAN, STD)
        self.pipeline = T.Compose([crop, T.RandomHorizontalFlip(0.5), *floats])

    def __call__(self, image: Image.Image) -> Any:
        return self.pipeline(image)


class Blur:
    def __init__(self, chance: float = 1.0) -> None:
        self.chance = chance

    def __call__(self, image: Image.Image) -> Image.Image:
        if random.random() >= self.chance:
            return image
        return image.filter(ImageFilter.GaussianBlur(radius=random.uniform(0.1, 2.0)))


class Solarize:
    def __init__(self, chance: float = 1.0) -> None:
        self.chance = chance

    def __call__(self, image: Image.Image) -> Image.Image:
        return ImageOps.solarize(image) if random.random() < self.chance else image


class Gray:
    def __init__(self) -> None:
        self.step = T.Grayscale(3)

    def __call__(self, image: Image.Image) -> Any:
        return self.step(image)


def three_augment() -> Recipe:
    """A RandomChoice of the user's own steps, as in DeiT III."""
    start = T.RandomResizedCrop(224, interpolation=BICUBIC), T.RandomHorizontalFlip()
    choice = T.RandomChoice([Gray(), Solarize(), Blur()])
    floats = T.ToTensor(), T.Normalize(torch.tensor(MEAN), torch.tensor(STD))
    recipe: Recipe = T.Compose([*start, choice, T.ColorJitter(0.3, 0.3, 0.3), *floats])
    return recipe


class OneTryCrop(T.RandomResizedCrop):  # type: ignore[misc]
    """A subclass with its own get_params, as in MAE's linear probe."""

    @staticmethod
    def get_params(img: Image.Image, scale: Any, ratio: Any) -> tuple[Any, Any, int, int]:
        full_width, full_height = F.get_image_size(img)
        area = full_width * full_height * torch.empty(1).uniform_(*scale).item()
        low, high = torch.log(torch.tensor(ratio))
        aspect = torch.exp(torch.empty(1).uniform_(float(low), float(high))).item()
        width = min(round(math.sqrt(area * aspect)), full_width)
        height = min(round(math.sqrt(area / aspect)), full_height)
        top = torch.randint(0, full_height - height + 1, size=(1,)).item()
        left = torch.randint(0, full_width - width + 1, size=(1,)).item()
        return top, left, height, width


def linear_probe() -> Recipe:
    crop = OneTryCrop(224, interpolation=BICUBIC)
    recipe: Recipe = T.Compose([crop, T.RandomHorizontalFlip(), *_floats()])
    return recipe


def _to_rgb(image: Image.Image) -> Image.Image:
    return image.convert("RGB")


def with_functions() -> Recipe:
    """A function and a lambda among the steps, as in open_clip and diffusers."""
    crop = T.RandomResizedCrop(224, scale=(0.9, 1.0), interpolation=BICUBIC)
    recipe: Recipe = T.Compose([crop, _to_rgb, T.Lambda(lambda image: image), *_floats()])
    return recipe


def _distortions() -> list[Any]:
    jitter = T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8)
    return [jitter, T.RandomGrayscale(p=0.2)]


class TwoViews:
    """Two views, with a blur class that draws from `random`, as in MoCo v3."""

    def __init__(self) -> None:
        def view(*last: Any) -> Any:
            start = T.RandomResizedCrop(224, scale=(0.2, 1.0)), *_distortions()
            return T.Compose([*start, *last, T.RandomHorizontalFlip(), *_floats()])

        self.first = view(T.RandomApply([Blur()], p=1.0))
        self.second = view(T.RandomApply([Blur()], p=0.1), T.RandomApply([Solarize()], p=0.2))

    def __call__(self, image: Image.Image) -> list[Any]:
        return [self.first(image), self.second(image)]


class TenViews:
    """Two large views and eight small ones, from nested Composes, as in DINO."""

    def __init__(self) -> None:
        colours = T.Compose([T.RandomHorizontalFlip(p=0.5), *_distortions()])
        floats = T.Compose(_floats())

        def view(size: int, scale: tuple[float, float], *last: Any) -> Any:
            crop = T.RandomResizedCrop(size, scale=scale, interpolation=BICUBIC)
            return T.Compose([crop, colours, *last, floats])

        self.large = view(224, (0.4, 1), Blur(1.0)), view(224, (0.4, 1), Blur(0.1), Solarize(0.2))
        self.small = view(96, (0.05, 0.4), Blur(0.5))

    def __call__(self, image: Image.Image) -> list[Any]:
        views = [view(image) for view in self.large]
        for _ in range(8):
            views.append(self.small(image))
        return views


def _middle_square(image: Image.Image, side: int) -> Image.Image:
    while min(image.size) >= 2 * side:
        image = image.resize((image.width // 2, image.height // 2), Image.Resampling.BOX)
    factor = side / min(image.size)
    size = round(image.width * factor), round(image.height * factor)
    pixels = np.array(image.resize(size, Image.Resampling.BICUBIC))
    top, left = (pixels.shape[0] - side) // 2, (pixels.shape[1] - side) // 2
    return Image.fromarray(pixels[top : top + side, left : left + side])


def numpy_crop() -> Recipe:
    """A function that reads the size, and crops in NumPy, as in DiT."""
    crop = T.Lambda(lambda image: _middle_square(image, 256))
    floats = T.ToTensor(), T.Normalize([0.5] * 3, [0.5] * 3, inplace=True)
    recipe: Recipe = T.Compose([crop, T.RandomHorizontalFlip(), *floats])
    return recipe


_SIDE = 1024
_resize = T.Resize(_SIDE, interpolation=T.InterpolationMode.BILINEAR)
_crop = T.RandomCrop(_SIDE)
_flip = T.RandomHorizontalFlip(p=1.0)
_finish = T.Compose([T.ToTensor(), T.Normalize([0.5], [0.5])])


def with_corner(image: Image.Image) -> Record:
    """A function over its module's steps, which returns the crop's corner too, as for SDXL."""
    original_size = image.height, image.width
    image = _resize(image.convert("RGB"))
    if random.random() < 0.5:
        image = _flip(image)
    top, left, height, width = _crop.get_params(image, (_SIDE, _SIDE))
    pixels = _finish(F.crop(image, top, left, height, width))
    return {"pixels": pixels, "original_size": original_size, "corner": (top, left)}


def _scaled(image: Image.Image, boxes: torch.Tensor, side: int, longest: int) -> tuple[Any, Any]:
    factor = min(side / min(image.size), longest / max(image.size))
    scaled = F.resize(image, [round(image.height * factor), round(image.width * factor)])
    factors = [scaled.width / image.width, scaled.height / image.height]
    return scaled, boxes * torch.as_tensor(factors * 2)


def own_boxes(record: Record) -> Record:
    """The user's own code for boxes, over torchvision's functions, as in DETR."""
    image, boxes, labels = record["image"], record["boxes"], record["labels"]
    if random.random() < 0.5:
        image = F.hflip(image)
        boxes = boxes[:, [2, 1, 0, 3]] * torch.as_tensor([-1, 1, -1, 1])
        boxes = boxes + torch.as_tensor([image.width, 0, image.width, 0])
    if random.random() < 0.5:
        image, boxes = _scaled(image, boxes, random.choice([400, 500, 600]), 10_000)
        size = [random.randint(384, min(side, 600)) for side in (image.height, image.width)]
        top, left, height, width = T.RandomCrop.get_params(image, size)
        image = F.crop(image, top, left, height, width)
        corners = (boxes - torch.as_tensor([left, top, left, top])).reshape(-1, 2, 2)
        corners = torch.min(corners, torch.as_tensor([width, height])).clamp(min=0)
        is_left = torch.all(corners[:, 1] > corners[:, 0], dim=1)
        boxes, labels = corners.reshape(-1, 4)[is_left], labels[is_left]
    image, boxes = _scaled(image, boxes, random.randrange(480, 801, 32), 1333)
    pixels = F.normalize(F.to_tensor(image), mean=MEAN, std=STD)
    height, width = pixels.shape[-2:]
    return {"image": pixels, "boxes": boxes / torch.tensor([width, height] * 2), "labels": labels}


_detection = v2.Compose(
    [
        v2.RandomPhotometricDistort(p=0.5),
        v2.RandomZoomOut(fill=0),
        v2.RandomApply([v2.RandomIoUCrop()], p=0.8),
        v2.SanitizeBoundingBoxes(),
        v2.RandomHorizontalFlip(),
        v2.Resize((640, 640)),
        v2.SanitizeBoundingBoxes(),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.ToPureTensor(),
    ]
)


def torchvision_boxes(record: Record) -> Record:
    """torchvision's steps with boxes, as in its detection presets and RT-DETR."""
    image = record["image"]
    boxes = tv_tensors.BoundingBoxes(record["boxes"], format="XYXY", canvas_size=image.size[::-1])
    image, target = _detection(image, {"boxes": boxes, "labels": record["labels"]})
    return {"image": image, **target}


def albumentations_boxes() -> Recipe:
    steps = [A.RandomResizedCrop((512, 512), scale=(0.5, 1)), A.HorizontalFlip()]
    steps += [A.RandomBrightnessContrast(), A.HueSaturationValue(), A.Normalize(), A.ToTensorV2()]
    recipe: Recipe = A.Compose(steps, A.BboxParams("pascal_voc", label_fields=["labels"]))
    return recipe


def competition() -> Recipe:
    """albumentations' blurs, noise and CLAHE among native steps, as in Kaggle solutions."""
    blurs = [A.MotionBlur(5), A.MedianBlur(5), A.GaussianBlur(5), A.GaussNoise((0.02, 0.1))]
    recipe: Recipe = A.Compose(
        [
            A.RandomResizedCrop((384, 384), scale=(0.6, 1)),
            A.Transpose(),
            A.HorizontalFlip(),
            A.RandomBrightnessContrast(p=0.75),
            A.OneOf(blurs, p=0.7),
            A.CLAHE(4.0, p=0.7),
            A.HueSaturationValue(10, 20, 10),
            A.Affine((0.9, 1.1), translate_percent=(-0.1, 0.1), rotate=(-15, 15), p=0.85),
            A.CoarseDropout(p=0.7),
            A.Normalize(),
            A.ToTensorV2(),
        ]
    )
    return recipe


def small_pixels() -> Recipe:
    """The usual recipe for CIFAR."""
    recipe: Recipe = T.Compose([T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), *_floats()])
    return recipe
