"""What to read, and in which order. Private; no cffi and no tensors."""
