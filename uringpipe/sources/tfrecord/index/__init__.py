"""Where each record starts: the scan, its cache, and `.idx` files. Private."""
