"""The parts of `uringpipe probe`."""
