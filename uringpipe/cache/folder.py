"""Where the cache is, and how its files are named."""

import hashlib
import os
from collections.abc import Iterable


def cache_folder() -> str:
    return os.path.expanduser(os.environ.get("URINGPIPE_CACHE") or "~/.cache/uringpipe")


def digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:32]
