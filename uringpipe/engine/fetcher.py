"""Answers an engine's requests for remote bytes, on fsspec's loop.

The engine does no networking. It puts the reads of URLs in a mailbox (native/io/fetches.c), and
copies each answer under that mailbox's lock. So it can stop at any moment, without waiting for
Python or a server.
"""

import asyncio
import errno
import os
import threading
from collections.abc import Coroutine, Iterator
from typing import Any, NamedTuple

from uringpipe.engine.library import ffi, lib
from uringpipe.storage.network.client import Client
from uringpipe.storage.network.loop import get_loop, wait
from uringpipe.storage.remote import FsspecStore
from uringpipe.storage.store import Status

_PATH_BYTES = 1 << 16
# Neighbours are merged up to this size. Past it, two connections are faster than one.
_MERGED_BYTES = 1 << 20
# The request for a loose file's size also brings this much of it, which is mostly all.
_HEAD_BYTES = 1 << 20
_CLOSE_WAIT_S = 1.0


class _Request(NamedTuple):
    url: str
    status: Status
    start: int
    stop: int
    ticket: int


def _may_share(first: _Request, later: _Request) -> bool:
    is_same_file = first.url == later.url and first.status == later.status
    return is_same_file and later.stop - first.start <= _MERGED_BYTES


def _neighbours(requests: list[_Request]) -> Iterator[list[_Request]]:
    """Groups that leave no gap, in the order in which the engine will need them."""
    groups: list[list[_Request]] = []
    stop = 0
    for request in sorted(requests):
        if groups and request.start <= stop and _may_share(groups[-1][0], request):
            groups[-1].append(request)
            stop = max(stop, request.stop)
        else:
            groups.append([request])
            stop = request.stop
    return iter(sorted(groups, key=lambda group: min(request.ticket for request in group)))


class Fetcher:
    """The loop holds it until the engine stops, however that comes about."""

    def __init__(self, engine: object, store: FsspecStore, client: Client) -> None:
        self._store = store
        self._client = client
        self._loop = get_loop()
        self._pid = os.getpid()
        self._fetch = ffi.new("up_fetch *")
        self._path = ffi.new("char[]", _PATH_BYTES)
        self._tasks: set[asyncio.Task[None]] = set()
        self._heads: dict[tuple[str, Status], bytes] = {}
        self._ended = threading.Event()
        self._thread: int | None = None
        self._paused = False
        if not (fetches := lib.up_engine_fetches(engine)):
            self._ended.set()
            return
        self._fetches = ffi.gc(fetches, lib.up_fetches_release)
        self._watch()

    def _watch(self) -> None:
        if (event := lib.up_fetches_watch(self._fetches)) < 0:
            raise OSError(-event, os.strerror(-event))
        self._event: int = event
        self._loop.call_soon_threadsafe(self._loop.add_reader, event, self._take)

    def pause(self) -> None:
        """Give up the descriptor while the engine is suspended, with no request outstanding."""

        async def end() -> None:
            if not self._ended.is_set():
                self._paused = True
                self._end()

        wait(end())

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            self._ended.clear()
            self._watch()

    def _take(self) -> None:
        self._thread = threading.get_ident()
        fetch = self._fetch
        reads = []
        while (more := lib.up_fetches_take(self._fetches, fetch, self._path, _PATH_BYTES)) > 0:
            url = os.fsdecode(ffi.string(self._path))
            status = Status(fetch.file_bytes, fetch.mtime_ns)
            stop = fetch.offset + fetch.size
            request = _Request(url, status, fetch.offset, stop, fetch.ticket)
            if fetch.size:
                reads.append(request)
            else:
                self._begin(self._measure(request), [request])
        if more < 0:
            self._end()
            return
        for group in _neighbours(reads):
            self._begin(self._read(group), group)

    def _begin(self, work: Coroutine[Any, Any, None], requests: list[_Request]) -> None:
        def settle(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._fail(requests, error)

        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(settle)

    def _answer(self, request: _Request, data: object, result: int, status: Status) -> None:
        lib.up_fetches_answer(self._fetches, request.ticket, data, result, *status)

    def _fail(self, requests: list[_Request], error: BaseException) -> None:
        url = requests[0].url
        if not isinstance(error, OSError) or not error.errno:
            error = OSError(errno.EIO, f"{type(error).__name__}: {error}")
        code = error.errno or errno.EIO
        self._store.note_failure(url, OSError(code, error.strerror))
        for request in requests:
            self._answer(request, ffi.NULL, 0 if code == errno.ESTALE else -code, request.status)

    async def _measure(self, request: _Request) -> None:
        head, status = await self._client.read(request.url, 0, _HEAD_BYTES, None)
        if head:
            self._heads[request.url, status] = head
        self._answer(request, ffi.NULL, 0, status)

    async def _read(self, group: list[_Request]) -> None:
        url = group[0].url
        status = group[0].status
        start = group[0].start
        stop = max(request.stop for request in group)
        data = self._heads.pop((url, status), b"")[:stop] if start == 0 else b""
        if start + len(data) < stop:
            data += (await self._client.read(url, start + len(data), stop, status))[0]
        for request in group:
            part = memoryview(data)[request.start - start : request.stop - start]
            self._answer(request, ffi.from_buffer("uint8_t[]", part), len(part), status)

    def _end(self) -> None:
        self._loop.remove_reader(self._event)
        lib.up_fetches_unwatch(self._fetches)
        self._heads.clear()
        for task in self._tasks:
            task.cancel()
        self._ended.set()

    def join(self) -> None:
        """Wait for the loop to notice that the engine has stopped."""
        if self._pid == os.getpid() and self._thread != threading.get_ident():
            self._ended.wait(_CLOSE_WAIT_S)
