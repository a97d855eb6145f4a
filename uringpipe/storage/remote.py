"""The store that reaches URLs through fsspec, and any other name as a local one."""

import copy
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, BinaryIO, TypeVar, cast

from uringpipe.errors import printable
from uringpipe.storage.network import loop
from uringpipe.storage.network.attempts import Contacts, Tally
from uringpipe.storage.network.client import Client, real_name
from uringpipe.storage.network.copies import Copies
from uringpipe.storage.network.file import RemoteFile
from uringpipe.storage.network.listing import Listing
from uringpipe.storage.network.urls import join, split
from uringpipe.storage.paths import has_url, is_url
from uringpipe.storage.rules import Rule
from uringpipe.storage.store import UNKNOWN, Span, Status, Store

T = TypeVar("T")
U = TypeVar("U")

_defaults: ContextVar[Mapping[str, Any] | None] = ContextVar("options", default=None)


@contextmanager
def default_options(options: Mapping[str, Any] | None) -> Iterator[None]:
    """The options of every store that is made without any. The commands set them."""
    token = _defaults.set(options)
    try:
        yield
    finally:
        _defaults.reset(token)


def checked_options(value: Any) -> dict[str, Any] | None:
    """`storage_options`. The message leaves out the value, which may be a credential."""
    if value is not None and not isinstance(value, Mapping):
        raise TypeError(f"storage_options must be a dict, not {type(value).__name__}")
    return None if value is None else dict(value)


def _by_place(
    items: Sequence[T],
    path_of: Callable[[T], str],
    local: Callable[[T], U],
    remote: Callable[[list[T]], list[U]],
) -> list[U]:
    """A result for each item: one at a time for local paths, and all at once for URLs."""
    are_urls = [is_url(path_of(item)) for item in items]
    urls = [item for item, far in zip(items, are_urls, strict=True) if far]
    results = iter(remote(urls) if urls else ())
    return [
        next(results) if far else local(item) for item, far in zip(items, are_urls, strict=True)
    ]


class FsspecStore(Store):
    """fsspec is imported when the first URL is met."""

    def __init__(self, options: Mapping[str, Any] | None = None, cache_bytes: int = 0) -> None:
        self.options = dict(options or _defaults.get() or {})
        self.copies = Copies(cache_bytes) if cache_bytes else None
        self._contacts = Contacts()
        # Branches are looked up again for each moment, and after a file is written.
        self._pins: dict[str, str] = {}
        self._last: dict[str, Status] = {}
        self._failures: dict[str, OSError] = {}
        self._moments: dict[int, Listing | None] = {}  # of the threads that are in one
        self._is_for_one_pass = False
        self.tally = Tally()
        self._pending: set[Future[Any]] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {"options": self.options, "copies": self.copies, "_contacts": self._contacts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        FsspecStore.__init__(self)
        vars(self).update(state)

    def client(self) -> Client:
        tally = self.tally if self._is_for_one_pass else Tally()
        return Client(self.options, self._contacts, self._pins, self.copies, tally)

    def for_one_pass(self) -> "FsspecStore":
        """The same store, with a `tally` of its requests, and files that can be interrupted."""
        store = copy.copy(self)
        vars(store).update(vars(self), _pending=set(), _is_for_one_pass=True, tally=Tally())
        return store

    def interrupt(self) -> None:
        """Fail the reads that this store's files are waiting for."""
        for future in list(self._pending):
            future.cancel()

    @contextmanager
    def at_one_moment(self) -> Iterator[None]:
        if (thread := threading.get_ident()) in self._moments:
            yield
            return
        try:
            self._moments[thread] = None
            self._pins = {}  # a pass that is under way keeps its own
            yield
        finally:
            self._moments.pop(thread, None)

    def _view(self) -> Listing:
        listing = self._moments.get(thread := threading.get_ident()) or Listing(self.client())
        if thread in self._moments:
            self._moments[thread] = listing
        return listing

    def expand(self, name: str, rule: Rule) -> list[str]:
        return self.expand_each([name], rule)[0]

    def expand_each(self, names: Sequence[str], rule: Rule) -> list[list[str]]:
        return _by_place(
            names,
            str,
            partial(super().expand, rule=rule),
            lambda urls: loop.wait(self._view().expand_each(urls, rule)),
        )

    def are_files(self, paths: Sequence[str]) -> list[bool]:
        """A URL that is refused is none, as that is how some servers say that a file is missing."""

        def ask(urls: list[str]) -> list[bool]:
            return [isinstance(each, Status) for each in loop.wait(self._view().outcomes(urls))]

        return _by_place(paths, str, os.path.isfile, ask)

    def in_folder(self, folder: str) -> list[str]:
        """The path of each thing in a folder. The URLs of folders end with a slash."""
        names = loop.wait(self._view().entries(folder)) if is_url(folder) else os.listdir(folder)
        return [(join if is_url(folder) else os.path.join)(folder, name) for name in sorted(names)]

    def _look_at(self, urls: list[str]) -> list[Status]:
        statuses = loop.wait(self._view().statuses(urls))
        self._last.update(zip(urls, statuses, strict=True))
        if self.copies:
            # Workers come and go, so the process that lists the files is the one to hold them.
            one_in_each = {split(url)[0]: url for url in urls}.values()
            self.copies.lease(name.folder for name in map(self.client().name_of, one_in_each))
        return statuses

    def status(self, path: str) -> Status:
        return self._look_at([path])[0] if is_url(path) else super().status(path)

    def statuses(self, paths: Sequence[str]) -> list[Status]:
        return _by_place(paths, str, super().status, self._look_at)

    def status_numbers(self, paths: Sequence[str]) -> Iterator[int]:
        if has_url(paths):
            return super().status_numbers(paths)
        return chain.from_iterable(map(attrgetter("st_size", "st_mtime_ns"), map(os.stat, paths)))

    def last_status(self, path: str) -> Status:
        return self._last.get(path) or self.status(path)

    def real_name(self, path: str) -> str:
        return real_name(path, self.options) if is_url(path) else super().real_name(path)

    def real_names(self, paths: Sequence[str]) -> list[str]:
        return list(map(self.real_name, paths)) if has_url(paths) else super().real_names(paths)

    def _readable_status(self, url: str) -> Status:
        known = self._last.get(url, UNKNOWN)
        return self.status(url) if known == UNKNOWN else known

    def open(self, path: str) -> BinaryIO:
        if not is_url(path):
            return super().open(path)
        note_change = partial(self._last.__setitem__, path, UNKNOWN)
        status = self._readable_status(path)
        return cast(BinaryIO, RemoteFile(self.client(), path, status, note_change, self._pending))

    def _read_remote(self, spans: list[Span]) -> list[bytes]:
        client = self.client()

        async def read(span: Span) -> bytes:
            stop = span.start + span.size
            known = self._last.get(span.path, UNKNOWN)
            status = await client.status(span.path) if known == UNKNOWN else known
            # A glance at a file is no reason to give it room in the cache.
            return (await client.read(span.path, span.start, stop, status, keep=False))[0]

        return loop.wait(loop.each(read, spans))

    def read(self, path: str, start: int, size: int) -> bytes:
        return self.read_all([Span(path, start, size)])[0]

    def read_all(self, spans: Sequence[Span]) -> list[bytes]:
        read = super().read
        return _by_place(spans, lambda span: span.path, lambda span: read(*span), self._read_remote)

    def require_driver(self, url: str) -> None:
        loop.wait(self.client().connect(url))

    def upload(self, source: str, url: str) -> None:
        """Copy a local file to a URL, where it appears only once it is whole."""
        self._last.pop(url, None)
        loop.wait(self.client().upload(source, url))
        self._pins = {}

    def note_failure(self, url: str, error: OSError) -> None:
        """The engine carries only an errno, so the words wait here for `os_error`."""
        self._failures[url] = error

    def os_error(self, path: str, code: int, offset: int, words: str | None = None) -> OSError:
        known = self._failures.get(path)
        words = known.strerror if known and known.errno == code else words
        return super().os_error(printable(path) if is_url(path) else path, code, offset, words)
