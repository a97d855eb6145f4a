"""How each format's records become columns. Private."""
