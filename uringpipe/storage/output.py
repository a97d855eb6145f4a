"""Writes small files at paths or URLs, each appearing only once it is whole."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from uringpipe.storage.paths import is_url
from uringpipe.storage.remote import FsspecStore
from uringpipe.storage.store import Store


def exists(store: Store, path: str) -> bool:
    """Whether a file has this name. A local name may also be taken by anything else."""
    if not is_url(path):
        return os.path.lexists(path)
    try:
        store.status(path)
    except (FileNotFoundError, IsADirectoryError):
        return False
    return True


def draft_for(path: str) -> str:
    """A new local name to write under. The leading dot keeps it out of listings and globs."""
    folder = tempfile.gettempdir() if is_url(path) else os.path.dirname(path)
    return os.path.join(folder, f".{secrets.token_hex(8)}.tmp")


def open_draft(draft: str, path: str, buffering: int = -1) -> BinaryIO:
    """A draft for a URL lies among other users' files, so only its owner may read it."""
    mode = 0o600 if is_url(path) else 0o666
    return open(draft, "xb", buffering, opener=lambda name, flags: os.open(name, flags, mode))


def publish(store: FsspecStore, draft: str, path: str) -> None:
    if is_url(path):
        store.upload(draft, path)
    else:
        os.replace(draft, path)


@contextmanager
def written(store: FsspecStore, path: str) -> Iterator[BinaryIO]:
    if not is_url(path):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    draft = draft_for(path)
    try:
        with open_draft(draft, path) as file:
            yield file
            file.flush()
            os.fsync(file)
        publish(store, draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
