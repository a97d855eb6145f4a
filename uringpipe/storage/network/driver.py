"""What is asked of a file system, done through the calls that every fsspec driver has."""

import hashlib
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, aclosing, nullcontext
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from uringpipe.errors import import_extra
from uringpipe.storage.network.attempts import SILENCE, Attempts, Pulse
from uringpipe.storage.network.failures import ChangedError, PassingError, http_status
from uringpipe.storage.network.loop import in_thread
from uringpipe.storage.network.urls import Url, join, split
from uringpipe.storage.store import Status

T = TypeVar("T")

# The names below a folder. Those of folders end with a slash. A status is None where a listing
# doesn't give it.
Entries = dict[str, Status | None]

NO_VERSION = 0

_PAGE = 1000  # names that one request lists, as a rule

# The first of these that a driver reports stands for a file's contents.
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "blob_id", "xet_hash", "sha", "md5", "CRC", "mtime"),
    *("LastModified", "last_modified", "modificationTime", "modify", "updated", "created"),
)
# Other drivers without coroutines may have one connection, or one open archive.
_THREAD_SAFE = {"file", "local", "memory", "hdfs", "webhdfs"}
# These show a file only once all of it is there.
_ATOMIC = {"memory", "hf"}


def version_of(tag: object) -> int:
    """A number that any file system can keep as a time in nanoseconds, as a copy's is."""
    if tag is None or tag == "":
        return NO_VERSION
    digest = hashlib.blake2b(str(tag).strip('"').encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 4 or 1


class Driver:
    """Each method retries its requests, and raises only OSError."""

    @staticmethod
    def system_for(kind: Any, options: dict[str, Any]) -> Any:
        """The file system, given the class that fsspec has for the protocol."""
        return kind(**options)

    def __init__(self, system: Any, url: Url) -> None:
        self.system = system
        self._server = url.server
        self._protocol = url.protocol
        self._large_folders: dict[str, int] = {}  # how many names each had
        is_safe = url.protocol in _THREAD_SAFE and not url.before
        self._lock: AbstractContextManager[Any] = nullcontext() if is_safe else threading.Lock()

    def _path(self, url: str) -> str:
        return str(self.system._strip_protocol(Url.of(url).main))

    def _try(
        self,
        attempts: Attempts,
        url: str,
        request: Callable[[Pulse], Awaitable[T]],
        silence: float | None = SILENCE,
    ) -> Awaitable[T]:
        return attempts.make(url, self._server, request, silence)

    async def _blocking(self, function: Callable[[], T]) -> T:
        def locked() -> T:
            with self._lock:
                return function()

        return await in_thread(locked)

    async def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        if self.system.async_impl:
            return await getattr(self.system, f"_{method}")(*arguments, **options)
        return await self._blocking(lambda: getattr(self.system, method)(*arguments, **options))

    def _forget_listings(self) -> None:
        """All of them, as drivers answer for a file from the listing of any folder above it."""
        self.system.invalidate_cache()
        self.system.dircache.clear()

    async def _look(self, method: str, path: str, **options: Any) -> Any:
        """A call whose answer must come from the server."""

        def look() -> Any:
            self._forget_listings()
            return getattr(self.system, method)(path, **options)

        if not self.system.async_impl:
            return await self._blocking(look)
        self._forget_listings()
        return await self._call(method, path, **options)

    def _status_in(self, info: Mapping[str, Any]) -> Status | None:
        if info.get("size") is None:
            return None
        tag = next((info[key] for key in _VERSION_KEYS if info.get(key)), None)
        # A driver may give one time in two forms, in a listing and for a single file.
        tag = tag.timestamp() if isinstance(tag, datetime) else tag
        return Status(int(info["size"]), version_of(tag))

    async def status(self, attempts: Attempts, url: str) -> Status:
        async def request(_: Pulse) -> Status:
            info = await self._look("info", self._path(url))
            if info["type"] == "directory":
                raise IsADirectoryError
            if (status := self._status_in(info)) is None:
                raise OSError("the driver doesn't tell this file's size")
            return status

        return await self._try(attempts, url, request, silence=1)

    async def _range(self, path: str, start: int, stop: int, status: Status) -> bytes:
        options: dict[str, Any] = {"start": start, "end": stop}
        plain = import_extra("fsspec", "remote").AbstractFileSystem.cat_file
        if not self.system.async_impl and getattr(type(self.system), "cat_file", None) is plain:
            options["cache_type"] = "none"  # that one opens the file, which would read ahead
        try:
            data = bytes(await self._call("cat_file", path, **options))
        except Exception as error:
            if http_status(error) != 416:
                raise
            raise ChangedError from None
        return data[start:stop] if len(data) == status.size else data  # the range was ignored

    async def read(
        self, attempts: Attempts, url: str, start: int, stop: int, status: Status | None
    ) -> tuple[bytes, Status]:
        """A range, cut short at the file's end, of the version given or else of the present one.

        The driver doesn't say which version it read, so the file is looked at again afterwards.
        """
        known = status or await self.status(attempts, url)
        if start >= (end := min(stop, known.size)):
            return b"", known

        async def request(_: Pulse) -> bytes:
            data = await self._range(self._path(url), start, end, known)
            if await self.status(attempts, url) != known:
                raise ChangedError
            return whole(data, end - start)

        return await self._try(attempts, url, request, silence=2), known

    async def entries(
        self, attempts: Attempts, folder: str, deep: bool, prefix: str, most: int | None
    ) -> Entries | None:
        """What is in a folder, or with `deep` all the files below it.

        A driver may leave out the names without `prefix`, and give None if there are over `most`.
        """
        path = self._path(folder).rstrip("/")
        if most is not None and self._large_folders.get(path, 0) > max(most, _PAGE):
            return None

        async def request(_: Pulse) -> Any:
            if deep:
                return (await self._look("find", path, detail=True)).values()
            return await self._look("ls", path, detail=True)

        found: Entries = {}
        is_on_disk = Url.of(folder).is_on_disk
        below = f"{path}/".lstrip("/")
        for info in await self._try(attempts, folder, request, silence=None):
            name = info.get("name", "").lstrip("/")
            if name.startswith(below) and (name := name[len(below) :].rstrip("/")):
                is_link = is_on_disk and info.get("islink")
                if info["type"] == "directory" or (is_link and os.path.isdir(info["name"])):
                    found[f"{name}/"] = None
                elif not info["name"].endswith("/"):
                    # A listing describes a link, and not the file that it leads to.
                    found[name] = None if info.get("islink") else self._status_in(info)
        if not deep and len(found) > _PAGE:
            self._large_folders[path] = len(found)
        return found

    async def upload(self, attempts: Attempts, source: str, url: str) -> None:
        """The file appears only once it is whole."""
        path = self._path(url)
        folder, name = split(url)

        def put_and_rename() -> None:
            draft = self._path(join(folder, f".{name}.tmp"))
            self.system.put_file(source, draft)
            self.system.mv(draft, path)

        async def request(_: Pulse) -> None:
            if self.system.async_impl or self._protocol in _ATOMIC:
                await self._call("put_file", source, path)
            else:
                await self._call("makedirs", self._path(folder), exist_ok=True)
                await self._blocking(put_and_rename)

        await self._try(attempts, url, request, silence=None)


class Page(NamedTuple):
    entries: Entries
    is_last: bool


class PagedDriver(Driver):
    """It lists page by page, so that a failure costs one page of a long listing and not all."""

    def pages(
        self, attempts: Attempts, folder: str, deep: bool, prefix: str
    ) -> AsyncGenerator[Page, None]:
        """It is never asked for one after the last."""
        raise NotImplementedError

    async def entries(
        self, attempts: Attempts, folder: str, deep: bool, prefix: str, most: int | None
    ) -> Entries | None:
        found: Entries = {}
        async with aclosing(self.pages(attempts, folder, deep, prefix)) as pages:
            while most is None or len(found) <= most:
                found |= (page := await anext(pages)).entries
                if page.is_last:
                    return found
        return None


def whole(data: bytes, size: int) -> bytes:
    if len(data) != size:
        raise PassingError(f"the server sent {len(data):,} bytes for a range of {size:,}")
    return data
