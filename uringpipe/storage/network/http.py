"""HTTP through fsspec's session, whose answers say which version of a file they come from."""

import os
from collections.abc import AsyncIterator
from contextlib import suppress
from html.parser import HTMLParser
from typing import Any
from urllib.parse import urljoin, urlsplit

from uringpipe.errors import import_extra
from uringpipe.storage.network import loop
from uringpipe.storage.network.answers import range_header, take_range
from uringpipe.storage.network.attempts import Attempts, Pulse
from uringpipe.storage.network.driver import Driver, Entries
from uringpipe.storage.network.failures import ChangedError
from uringpipe.storage.network.urls import join
from uringpipe.storage.store import Status

_DEEPEST = 32
_UPLOAD_STEP_BYTES = 1 << 18


class _Links(HTMLParser):
    """The names in a folder, from the page that a server makes for it."""

    def __init__(self, folder: str, page: str) -> None:
        super().__init__()
        self._folder = urlsplit(folder)
        self.names: Entries = {}
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            with suppress(ValueError):
                target = urlsplit(urljoin(self._folder.geturl(), link))
                name = target.path.removeprefix(self._folder.path)
                is_below = target.netloc == self._folder.netloc and name != target.path
                if is_below and name and "/" not in name.removesuffix("/"):
                    self.names[name] = None


class HttpDriver(Driver):
    async def _ask(self, method: str, url: str, headers: dict[str, str], **more: Any) -> Any:
        # aiohttp would end any request after five minutes, however well it was going.
        options = {"timeout": import_extra("aiohttp", "remote").ClientTimeout()}
        options |= self.system.kwargs
        options["headers"] = {**(options.get("headers") or {}), **headers}
        session = await self.system.set_session()
        return await session.request(method, self.system.encode_url(url), **options, **more)

    async def status(self, attempts: Attempts, url: str) -> Status:
        """By a GET, as a signed URL allows no HEAD."""
        return (await self.read(attempts, url, 0, 1, None))[1]

    async def read(
        self, attempts: Attempts, url: str, start: int, stop: int, status: Status | None
    ) -> tuple[bytes, Status]:
        async def request(pulse: Pulse) -> tuple[bytes, Status]:
            asked = {"Range": range_header(start, stop), "Accept-Encoding": "identity"}
            async with await self._ask("GET", url, asked) as answer:
                is_page = answer.ok and answer.content_type == "text/html"
                if is_page and answer.url.path.endswith("/"):
                    raise IsADirectoryError
                if answer.status == 416:
                    if start or (status and status.size):
                        raise ChangedError
                    return b"", status or Status(0, 0)
                answer.raise_for_status()
                headers = {name.lower(): value for name, value in answer.headers.items()}
                wanted, read = range(start, stop), answer.content.readany
                return await take_range(answer.status, headers, read, wanted, status, pulse)

        return await self._try(attempts, url, request)

    @staticmethod
    def tuned(options: dict[str, Any]) -> dict[str, Any]:
        # Ranges count the bytes as they are sent, and the engine inflates those itself.
        client = {**(options.get("client_kwargs") or {}), "auto_decompress": False}
        return {**options, "client_kwargs": client}

    async def entries(
        self, attempts: Attempts, folder: str, deep: bool, prefix: str, most: int | None
    ) -> Entries | None:
        async def names_in(below: str) -> Entries:
            url = join(folder, below)

            async def request(_: Pulse) -> Entries:
                async with await self._ask("GET", url, {"Accept-Encoding": "identity"}) as answer:
                    answer.raise_for_status()
                    is_page = answer.content_type == "text/html"
                    page = await answer.text(errors="replace") if is_page else ""
                    return {below + name: None for name in _Links(str(answer.url), page).names}

            return await self._try(attempts, url, request, silence=1)

        if most is not None:
            return None  # that is a search for statuses, which no such page has
        found = level = await names_in("")
        for _ in range(_DEEPEST * deep):
            folders = [name for name in level if name.endswith("/")]
            level = {n: None for names in await loop.each(names_in, folders) for n in names}
            found |= level
        return found

    async def upload(self, attempts: Attempts, source: str, url: str) -> None:
        async def body(pulse: Pulse) -> AsyncIterator[bytes]:
            with open(source, "rb") as file:
                while part := file.read(_UPLOAD_STEP_BYTES):
                    pulse()
                    yield part

        async def request(pulse: Pulse) -> None:
            length = {"Content-Length": str(os.path.getsize(source))}
            async with await self._ask("PUT", url, length, data=body(pulse)) as answer:
                answer.raise_for_status()

        await self._try(attempts, url, request, silence=1)
