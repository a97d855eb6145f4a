"""The mappers' default source of randomness."""

import numpy as np
import torch


def generator(rng: np.random.Generator | None) -> np.random.Generator:
    """Without one, draw from torch's, which a DataLoader seeds anew for each worker and epoch."""
    if rng is not None:
        return rng
    return np.random.default_rng(int(torch.randint(2**63 - 1, (), device="cpu")))


def key_from(rng: np.random.Generator | None) -> int:
    return int(generator(rng).integers(2**63))
