"""The folder that keeps indexes, entry points and copies: its files, locks, leases and bound."""
