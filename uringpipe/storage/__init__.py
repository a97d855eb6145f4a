"""Where files are kept: listing, size, identity and ranges. Private."""
