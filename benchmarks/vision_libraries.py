"""Importing this lets the benchmarks import torchvision, timm and albumentations."""

import os
import sys
from pathlib import Path

import torch

# The Makefile installs these two apart. Beside the CPU build of torch, torchvision's import misses
# two declarations.
if "torchvision" not in sys.modules:
    sys.path += [str(Path(sys.prefix, name)) for name in ("torchvision", "timm")]
    for name in () if torch.version.cuda else ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
