"""How a store reaches URLs: drivers, retries, listings, and the copies that it keeps. Private."""
