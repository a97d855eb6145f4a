"""Workers, epochs and the hand-over to a DataLoader: every use of torch's private names."""
