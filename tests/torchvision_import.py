"""Importing this lets torchvision be imported, whichever build of torch is beside it.

Beside the CPU build, torchvision's compiled operators don't load, and its import then misses their
declarations. The transforms need none of them.
"""

import torch

for name in () if torch.version.cuda else ("nms", "qnms"):
    torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
