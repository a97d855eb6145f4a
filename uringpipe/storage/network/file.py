"""A URL as a file, which fetches what is read and what it is told will be, and nothing else."""

import errno
import io
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from typing import Any

from uringpipe.storage.network import loop
from uringpipe.storage.network.client import Client
from uringpipe.storage.store import Status

_STEP_BYTES = 1 << 20
_LARGEST_REQUEST_BYTES = 8 << 20
_MOST_STEPS_AHEAD = 16
# A reader may look into the start of a region, and then begin again.
_STEPS_BEHIND = 3


@dataclass
class _Region:
    """Bytes that will be read from first to last. They are fetched in numbered steps."""

    start: int
    stop: int
    steps: dict[int, "Future[tuple[bytes, Status]]"] = field(default_factory=dict)


class RemoteFile(io.RawIOBase):
    """All of its bytes are of one version. `on_change` is called when that has been replaced.

    `pending` holds its requests while they are under way, for another thread to cancel.
    """

    def __init__(
        self,
        client: Client,
        url: str,
        status: Status,
        on_change: Callable[[], object],
        pending: set["Future[Any]"],
    ) -> None:
        self._client = client
        self._url = url
        self._status = status
        self._on_change = on_change
        self._pending = pending
        self._position = 0
        self._pid = os.getpid()
        self._regions: list[_Region] = []
        self._steps_ahead = 0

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

    def expect(self, spans: Iterable[tuple[int, int]], most_bytes: int) -> None:
        """Fetch ahead in these ranges, each a start and a stop, in place of those given before."""
        for region in self._regions:
            for future in region.steps.values():
                future.cancel()
        regions: list[_Region] = []
        self._regions = regions
        for start, stop in sorted(spans):
            start, stop = max(start, 0), min(stop, self._status.size)
            if regions and regions[-1].stop == start and stop - regions[-1].start <= _STEP_BYTES:
                regions[-1].stop = stop
            elif start < stop:
                regions.append(_Region(start, stop))
        fitting = most_bytes // _STEP_BYTES // max(len(regions), 1)
        self._steps_ahead = min(fitting, _MOST_STEPS_AHEAD)
        for region in regions:
            self._move(region, 0, 0)

    def _move(self, region: _Region, first: int, last: int) -> None:
        for step in [step for step in region.steps if step < first - _STEPS_BEHIND]:
            region.steps.pop(step).cancel()
        for step in range(first, last + 1 + self._steps_ahead):
            start = region.start + step * _STEP_BYTES
            if step not in region.steps and start < region.stop:
                region.steps[step] = self._start(
                    range(start, min(start + _STEP_BYTES, region.stop))
                )

    def _read_expected(self, start: int, stop: int) -> bytes:
        """As much from the start of this range as lies in one region."""
        place = bisect_right(self._regions, start, key=lambda region: region.start)
        if not place or start >= (stop := min(stop, (region := self._regions[place - 1]).stop)):
            return b""
        start, stop = start - region.start, stop - region.start
        first, last = start // _STEP_BYTES, (stop - 1) // _STEP_BYTES
        self._move(region, first, last)
        return b"".join(
            memoryview(self._result(region.steps[step]))[
                max(0, start - step * _STEP_BYTES) : stop - step * _STEP_BYTES
            ]
            for step in range(first, last + 1)
        )

    def close(self) -> None:
        if self._pid == os.getpid():
            self.expect((), 0)
        super().close()

    def read(self, size: int | None = -1) -> bytes:
        at = self._position
        end = self._status.size
        stop = end if size is None or size < 0 else min(end, at + size)
        parts = [self._read_expected(at, stop)]
        for start in range(at + len(parts[0]), stop, _LARGEST_REQUEST_BYTES):
            rest = range(start, min(stop, start + _LARGEST_REQUEST_BYTES))
            parts.append(self._result(self._start(rest)))
        data = b"".join(parts)
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        data = self.read(memoryview(buffer).nbytes)
        memoryview(buffer).cast("B")[: len(data)] = data
        return len(data)
