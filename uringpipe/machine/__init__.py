"""How many cores and how much memory this process may use."""
