"""The benchmarks' JPEGs, cut from the photographs that come with some Python packages."""

import io
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

_USUAL = ("astronaut", "coffee", "chelsea", "rocket", "immunohistochemistry", "hubble_deep_field")


def _record(
    rng: np.random.Generator, photo: Image.Image, size: tuple[int, int], **saving: Any
) -> dict[str, Any]:
    width = int(min(photo.width, photo.height * size[0] / size[1]) * rng.uniform(0.9, 1))
    height = width * size[1] // size[0]
    left, top = (
        int(rng.integers(photo.width - width + 1)),
        int(rng.integers(photo.height - height + 1)),
    )
    encoded = io.BytesIO()
    box = (left, top, left + width, top + height)
    photo.resize(size, Image.Resampling.LANCZOS, box).save(encoded, "JPEG", **saving)
    return {"image": encoded.getvalue(), "label": rng.integers(1000)}


def usual(
    rng: np.random.Generator, quality: int, subsampling: str, size: tuple[int, int] = (500, 375)
) -> dict[str, Any]:
    import skimage.data

    photo = Image.fromarray(getattr(skimage.data, rng.choice(_USUAL))())
    return _record(rng, photo, size, quality=quality, subsampling=subsampling)


@cache
def _others() -> list[Image.Image]:
    import skimage.data
    from matplotlib.cbook import get_sample_data
    from sklearn.datasets import load_sample_images

    arrays = [*load_sample_images().images, skimage.data.stereo_motorcycle()[0]]
    portrait = Image.open(str(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    return [*map(Image.fromarray, [*arrays, skimage.data.retina()]), portrait]


def held_out(rng: np.random.Generator) -> dict[str, Any]:
    """Photographs that no tuning has seen, each with its own size, quality and Huffman tables."""
    photo = _others()[rng.integers(len(_others()))]
    size = int(rng.integers(330, 640)), int(rng.integers(300, 480))
    subsampling = str(rng.choice(["4:2:0", "4:2:0", "4:2:2", "4:4:4"]))
    quality = int(rng.integers(75, 97))
    return _record(rng, photo, size, quality=quality, subsampling=subsampling, optimize=True)
