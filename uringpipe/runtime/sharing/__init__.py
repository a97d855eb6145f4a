"""How the passes under one `mix` or `zip_cycle` share threads, descriptors and memory."""
