"""Pipes that are made of other pipes. Their public names are on `uringpipe`."""
