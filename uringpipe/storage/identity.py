"""Tells one data set from another, wherever it is kept. Saved states hold these digests."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from uringpipe.storage.network.urls import Url, lasting_name, plain_name, with_query
from uringpipe.storage.paths import has_url, is_url
from uringpipe.storage.store import Span, Store

T = TypeVar("T")

_END_BYTES = 1024

# States leave out every word that may be a credential, so that they outlast it.
_CREDENTIAL = re.compile(
    r"(x-amz-.*|x-goog-.*|signature|expires|awsaccesskeyid|googleaccessid|key-pair-id|policy"
    r"|(access_)?token|sig|s[eiprstv]|spr|srt|sk(oid|tid|[etsv]))=.*",
    re.IGNORECASE,
)


def _name(path: str) -> str:
    if not is_url(path):
        return path
    url = Url.of(path)
    parts = url.after[1:].split("&") if url.is_http and not url.before else ()
    kept = [part for part in parts if part and not _CREDENTIAL.fullmatch(part)]
    return path if url.is_http and url.before else with_query(plain_name(path), kept)


def namesakes(paths: Sequence[str], name: Callable[[str], str] = plain_name) -> list[str]:
    """The URLs that share their name with another file's, as `get?id=1` does with `get?id=2`."""
    urls = list(filter(is_url, paths)) if has_url(paths) else []
    names = list(map(name, urls))
    files = defaultdict(set)
    if len(set(names)) == len(names):
        return []
    for shared, url in zip(names, urls, strict=True):
        files[shared].add(lasting_name(url))
    return [url for shared, url in zip(names, urls, strict=True) if len(files[shared]) > 1]


def queries_of(paths: Sequence[str]) -> dict[str, str]:
    """A setting for the files that `fingerprint` can't tell apart by name, if there are any."""
    alike = list(map(lasting_name, namesakes(paths, _name)))
    return {"queries": fingerprint(alike, as_spelt=True)} if alike else {}


def fingerprint(paths: list[str], *facts: bytes, as_spelt: bool = False) -> str:
    """Tells data sets apart by their names within their folder, and by facts about the contents.

    Unless `as_spelt`, a URL's signature is no part of its name, nor is the archive that holds it.
    """
    paths = paths if as_spelt else list(map(_name, paths))
    folder = len(os.path.commonprefix(paths).rpartition("/")[0])  # noqa: RUF071 (URLs too)
    digest = hashlib.sha256()
    for part in (*(os.fsencode(path[folder:].lstrip("/")) for path in paths), *facts):
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()[:32]


def spread(items: Sequence[T], count: int) -> Sequence[T]:
    """At most this many of the items, from all over."""
    return items[:: max(1, -(-len(items) // count))]


def ends_of(store: Store, paths: Sequence[str], sizes: Sequence[int]) -> list[bytes]:
    """For each file, its first bytes and then its last."""
    spans = [
        Span(path, start, _END_BYTES)
        for path, size in zip(paths, sizes, strict=True)
        for start in (0, max(0, size - _END_BYTES))
    ]
    parts = store.read_all(spans)
    return [head + tail for head, tail in zip(parts[::2], parts[1::2], strict=True)]


def sample_contents(store: Store, paths: Sequence[str], count: int = 8) -> bytes:
    """The two ends of a few files, for sets whose names and sizes are alike."""
    chosen = spread(paths, count)
    return b"".join(ends_of(store, chosen, [status.size for status in store.statuses(chosen)]))
