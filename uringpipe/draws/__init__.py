"""Gives the code that a pipe runs random generators of its own."""

from uringpipe.draws.own import current_draws, is_reseeded, own_draws

__all__ = ["current_draws", "is_reseeded", "own_draws"]
