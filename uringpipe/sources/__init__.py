"""What a pipe reads from. A source lists its files, counts, plans and reads."""
