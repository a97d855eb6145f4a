"""Tensors that the native code unpacks from bytes values."""
