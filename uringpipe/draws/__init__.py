"""Gives the code that a pipe runs random generators of its own."""

from uringpipe.draws.own import is_reseeded, own_draws

__all__ = ["is_reseeded", "own_draws"]
