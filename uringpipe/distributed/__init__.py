"""Ranks, DataLoader workers and other frameworks: who else takes part in an epoch. Private."""
