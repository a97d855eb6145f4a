"""The steps from the batches that a source reads to those that are handed over."""
