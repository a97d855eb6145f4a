"""`probe`, which runs a copy of a user's pipe and says what limits it."""
