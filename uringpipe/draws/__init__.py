"""Gives the code that a pipe runs random generators of its own."""

from uringpipe.draws.own import own_draws

__all__ = ["own_draws"]
