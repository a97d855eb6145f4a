"""A URL as a file, which fetches what is read and what it is told will be, and nothing else."""

import errno
import io
import os
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future
from typing import Any

from uringpipe.storage.network import loop
from uringpipe.storage.network.client import Client
from uringpipe.storage.store import Status

_STEP_BYTES = 1 << 20


class RemoteFile(io.RawIOBase):
    """All of its bytes are of one version. `on_change` is called when that has been replaced.

    `pending` holds its requests while they are under way, for another thread to cancel.
    """

    def __init__(
        self,
        client: Client,
        url: str,
        status: Status,
        on_change: Callable[[], Any],
        pending: set["Future[Any]"],
    ) -> None:
        self._client, self._url, self._status = client, url, status
        self._on_change, self._pending = on_change, pending
        self._position = 0
        self._ahead: dict[range, Future[tuple[bytes, Status]]] = {}
        self._expected: list[range] = []
        self._most_ahead_bytes = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._status.size)[whence])
        return self._position

    def _start(self, part: range) -> "Future[tuple[bytes, Status]]":
        future = loop.start(self._client.read(self._url, part.start, part.stop, self._status))
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def _result(self, future: "Future[tuple[bytes, Status]]") -> bytes:
        try:
            return future.result()[0]
        except CancelledError:
            raise OSError(errno.ECANCELED, "The pass was closed") from None
        except OSError as error:
            if error.errno == errno.ESTALE:
                self._on_change()
            raise
        finally:
            future.cancel()

    def read(self, size: int | None = -1) -> bytes:
        at, end = self._position, self._status.size
        stop = end if size is None or size < 0 else min(end, at + size)
        futures = [
            self._start(range(start, min(stop, start + 8 * _STEP_BYTES)))
            for start in range(at, stop, 8 * _STEP_BYTES)
        ]
        data = b"".join(map(self._result, futures))
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        data = self.read(memoryview(buffer).nbytes)
        memoryview(buffer).cast("B")[: len(data)] = data
        return len(data)
