"""GCS and the Hugging Face Hub, where a read can name its version, and needs no look afterwards."""

import asyncio
import errno
from collections.abc import Mapping
from typing import Any

from uringpipe.storage.network.attempts import Attempts, Pulse
from uringpipe.storage.network.driver import NO_VERSION, Driver, whole
from uringpipe.storage.network.failures import ChangedError
from uringpipe.storage.network.urls import Url
from uringpipe.storage.store import Status

_HUB_FOLDERS = {"dataset": "datasets/", "space": "spaces/"}
_MOST_PINS = 100_000


class _PinningDriver(Driver):
    async def _pinned(self, attempts: Attempts, url: str, status: Status) -> str | None:
        """A path that leads only to that version of the file, if there is such a path."""
        raise NotImplementedError

    async def read(
        self, attempts: Attempts, url: str, start: int, stop: int, status: Status | None
    ) -> tuple[bytes, Status]:
        known = status or await self.status(attempts, url)
        path = await self._pinned(attempts, url, known) if known.mtime_ns != NO_VERSION else None
        if path is None or start >= (end := min(stop, known.size)):
            return await super().read(attempts, url, start, stop, known)

        async def request(_: Pulse) -> bytes:
            try:
                return whole(await self._range(path, start, end, known), end - start)
            except FileNotFoundError:
                await self.status(attempts, url)  # which raises if no other version is there
                raise ChangedError from None

        return await self._try(attempts, url, request, silence=2), known


class GcsDriver(_PinningDriver):
    @staticmethod
    def tuned(options: dict[str, Any]) -> dict[str, Any]:
        return {**options, "version_aware": True}

    async def _info(self, path: str) -> Mapping[str, Any]:
        if (info := await super()._info(path)).get("contentEncoding") == "gzip":
            cause = "it is stored with Content-Encoding: gzip, so it can't be read in ranges"
            raise OSError(errno.EIO, cause)
        return info

    def _status_in(self, info: Mapping[str, Any]) -> Status | None:
        # GCS inflates such an object as it sends it, so its size and its ranges are both untrue.
        if info.get("contentEncoding") == "gzip":
            return None
        return Status(int(info["size"]), int(info.get("generation") or NO_VERSION))

    async def _pinned(self, attempts: Attempts, url: str, status: Status) -> str:
        return f"{self._path(url)}#{status.mtime_ns}"


class HubDriver(_PinningDriver):
    """A file is read from the commit that last changed it."""

    def __init__(self, system: Any, url: Url) -> None:
        super().__init__(system, url)
        self._pins: dict[tuple[str, Status], asyncio.Future[str | None]] = {}

    async def _info(self, path: str) -> Mapping[str, Any]:
        # Without these two, it lists the whole folder or leaves the blob's id out.
        info: Mapping[str, Any] = await self._call("info", path, refresh=True, expand_info=True)
        return info

    async def _pinned(self, attempts: Attempts, url: str, status: Status) -> str | None:
        async def request(_: Pulse) -> str | None:
            info = await self._info(self._path(url))
            if self._status_in(info) != status:
                raise ChangedError
            if not (commit := info.get("last_commit")):  # a bucket has none
                return None
            found = await self._call("resolve_path", self._path(url))
            repository = _HUB_FOLDERS.get(found.repo_type, "") + found.repo_id
            return f"{repository}@{commit['oid']}/{found.path_in_repo}"

        # The reads of a file begin together, and the Hub limits how often it may be asked.
        pin = self._pins.get((url, status))
        if pin is None or (pin.done() and (pin.cancelled() or pin.exception())):
            if len(self._pins) >= _MOST_PINS:
                self._pins.clear()
            pin = asyncio.ensure_future(self._try(attempts, url, request, silence=1))
            self._pins[url, status] = pin
        return await asyncio.shield(pin)
