"""Azure's blobs, through adlfs's client, whose answers say which version of a blob they are of."""

import os
import weakref
from collections.abc import AsyncGenerator, Callable
from typing import Any

from uringpipe.storage.network.attempts import Attempts, Pulse
from uringpipe.storage.network.driver import Entries, Page, PagedDriver, version_of, whole
from uringpipe.storage.network.failures import ChangedError, EncodedError, http_status
from uringpipe.storage.network.urls import join
from uringpipe.storage.store import Status

_SINGLE_UPLOAD_BYTES = 64 << 20


def _is_folder(blob: Any) -> bool:
    """An account with a hierarchical namespace keeps an empty blob for each folder."""
    marks = {name.lower(): value for name, value in (blob.metadata or {}).items()}
    return "true" in (marks.get("hdi_isfolder"), marks.get("is_directory"))


def _status_of(blob: Any) -> Status | None:
    # Azure's client would inflate each range by itself.
    is_encoded = blob.content_settings.content_encoding in ("gzip", "deflate")
    return None if is_encoded else Status(blob.size, version_of(blob.etag))


def _in_process(pid: int, function: Callable[..., Any], *arguments: Any) -> None:
    if os.getpid() == pid:
        function(*arguments)


class AzureDriver(PagedDriver):
    """The client's own retries are off, as they would be neither counted nor bounded."""

    @staticmethod
    def system_for(kind: Any, options: dict[str, Any]) -> Any:
        system = kind(**options)
        # At the exit of a forked child, adlfs's finalizers would wait for the parent's loop.
        for reference in weakref.getweakrefs(system):
            finalizer = reference.__callback__
            if isinstance(finalizer, weakref.finalize) and (call := finalizer.detach()):
                weakref.finalize(system, _in_process, os.getpid(), call[1], *call[2])
        return system

    def _split(self, url: str) -> tuple[str, str, str | None]:
        start, mark, rest = url.partition("#")  # adlfs would take it for a fragment
        container, name, version = self.system.split_path(start)
        return container, name + mark + rest, version

    def _blob(self, url: str) -> tuple[Any, dict[str, Any]]:
        container, name, version = self._split(url)
        if not name or name.endswith("/"):
            raise IsADirectoryError
        client = self.system.service_client.get_blob_client(container, name)
        return client, {"version_id": version, "retry_total": 0}

    async def status(self, attempts: Attempts, url: str) -> Status:
        async def request(_: Pulse) -> Status:
            client, options = self._blob(url)
            if _is_folder(blob := await client.get_blob_properties(**options)):
                raise IsADirectoryError
            if (status := _status_of(blob)) is None:
                raise EncodedError
            return status

        return await self._try(attempts, url, request)

    async def read(
        self, attempts: Attempts, url: str, start: int, stop: int, status: Status | None
    ) -> tuple[bytes, Status]:
        async def request(_: Pulse) -> tuple[bytes, Status]:
            client, options = self._blob(url)
            # The client tells of no bytes before the last, so it watches for silence itself.
            options |= dict.fromkeys(("connection_timeout", "read_timeout"), attempts.silence_s())
            try:
                answer = await client.download_blob(start, stop - start, **options)
                data = await answer.readall()
                blob = answer.properties
            except Exception as error:
                if http_status(error) not in (412, 416):
                    raise
                now = await self.status(attempts, url)
                if status not in (None, now) or start < now.size:
                    raise ChangedError from None
                return b"", now
            if _status_of(blob) is None:
                raise EncodedError
            now = Status(int(blob.content_range.rpartition("/")[2]), version_of(blob.etag))
            if status not in (None, now):
                raise ChangedError
            return whole(data, min(stop, now.size) - start), now

        return await self._try(attempts, url, request, silence=None)

    async def pages(
        self, attempts: Attempts, folder: str, deep: bool, prefix: str
    ) -> AsyncGenerator[Page, None]:
        container, below, _ = self._split(join(folder, ""))
        client = self.system.service_client.get_container_client(container)
        list_blobs = client.list_blobs if deep else client.walk_blobs
        token = None

        async def request(_: Pulse) -> Page:
            nonlocal token
            listed = list_blobs(
                name_starts_with=below + prefix or None, include=["metadata"], retry_total=0
            )
            pages = listed.by_page(token)
            found: Entries = {}
            async for blob in await anext(pages):
                name = blob.name[len(below) :]
                is_prefix = not hasattr(blob, "etag")
                if is_prefix or _is_folder(blob):
                    found[name if is_prefix else name.removesuffix("/") + "/"] = None
                elif not blob.name.endswith("/"):
                    found[name] = _status_of(blob)
            token = pages.continuation_token
            return Page(found, is_last=not token)

        while True:
            yield await self._try(attempts, folder, request, silence=1)

    async def upload(self, attempts: Attempts, source: str, url: str) -> None:
        """A large file goes in blocks, and only the client's retries can repeat just one."""
        options = {"retry_total": 0} if os.path.getsize(source) <= _SINGLE_UPLOAD_BYTES else {}

        async def request(_: Pulse) -> None:
            with open(source, "rb") as file:
                await self._blob(url)[0].upload_blob(file, overwrite=True, **options)

        await self._try(attempts, url, request, silence=None)
