"""The parts of `uringpipe inspect`."""
