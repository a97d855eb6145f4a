"""Gets batches through a DataLoader: its collation, and the way from a worker. Private."""
