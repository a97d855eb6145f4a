"""The folder in which indexes and entry points are kept: its files, and its bound."""
