"""What runs a pass: its cursor, its threads, and its rows on their way to the user. Private."""
