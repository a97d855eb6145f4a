"""From uint8 pixels to the floats that a network takes."""

from collections.abc import Sequence

import torch


def normalize(
    images: torch.Tensor,
    mean: float | Sequence[float] = (0.485, 0.456, 0.406),
    std: float | Sequence[float] = (0.229, 0.224, 0.225),
    *,
    dtype: torch.dtype = torch.float32,
) -> torch.Tensor:
    """`(images / 255 - mean) / std` for uint8 `[..., C, H, W]`, on the images' device.

    `mean` and `std` have one value, or one for each channel of `images`, and are by default those
    of ImageNet. `dtype` is that of the result.
    """
    if not isinstance(images, torch.Tensor) or images.dtype != torch.uint8:
        raise TypeError(
            f"images must be a uint8 tensor, not {getattr(images, 'dtype', type(images))}"
        )
    if not dtype.is_floating_point:
        raise TypeError(f"dtype must be a floating type, not {dtype}")
    means, stds = (
        torch.as_tensor(x, dtype=torch.float64, device="cpu").view(-1, 1, 1) for x in (mean, std)
    )
    if images.ndim < 3 or not {len(means), len(stds)} <= {1, images.shape[-3]}:
        raise ValueError(
            f"images of shape {tuple(images.shape)} aren't [..., C, H, W] with a mean and a std "
            "for each channel; permute layout='hwc' images first"
        )
    if not stds.all():
        raise ValueError("std must not be zero")
    # Half precision would round the shift before it is applied.
    working = torch.promote_types(dtype, torch.float32)
    scale, shift = (
        x.to(working).to(images.device, non_blocking=True)
        for x in (1 / (255 * stds), -means / stds)
    )
    return images.to(working).mul_(scale).add_(shift).to(dtype)
