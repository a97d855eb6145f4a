"""What to read, and in which order. Private, and pure: no torch, no engine and no files."""
