"""Folders that TensorFlow Datasets prepared."""
