"""HTTP through fsspec's session, whose answers say which version of a file they come from."""

import os
from collections.abc import AsyncIterator
from contextlib import suppress
from html.parser import HTMLParser
from typing import Any
from urllib.parse import urljoin, urlsplit

from uringpipe.storage.network import loop, web
from uringpipe.storage.network.attempts import Attempts, Pulse
from uringpipe.storage.network.driver import Driver, Entries
from uringpipe.storage.network.urls import Url, join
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
    @staticmethod
    def system_for(kind: Any, options: dict[str, Any]) -> Any:
        client = {**(options.get("client_kwargs") or {}), **web.SESSION_OPTIONS}
        return kind(**options | {"client_kwargs": client})

    def __init__(self, system: Any, url: Url) -> None:
        super().__init__(system, url)
        self._redirects = web.Redirects()

    async def _ask(self, method: str, url: str, headers: dict[str, str], **more: Any) -> Any:
        options = self.system.kwargs | more
        options["headers"] = {**(options.get("headers") or {}), **headers}
        return await web.ask(await self.system.set_session(), method, url, **options)

    async def status(self, attempts: Attempts, url: str) -> Status:
        """By a GET, as a signed URL allows no HEAD."""
        return (await self.read(attempts, url, 0, 1, None))[1]

    async def read(
        self, attempts: Attempts, url: str, start: int, stop: int, status: Status | None
    ) -> tuple[bytes, Status]:
        wanted, options = range(start, stop), dict(self.system.kwargs)
        options["headers"] = web.with_range(options.get("headers"), wanted)
        # Only the URL itself can say which version is the present one.
        get = self._redirects.get if status else self._redirects.follow

        async def request(pulse: Pulse) -> tuple[bytes, Status]:
            async with await get(await self.system.set_session(), url, **options) as answer:
                is_page = answer.ok and answer.content_type == "text/html"
                if is_page and answer.url.path.endswith("/"):
                    raise IsADirectoryError
                return await web.range_in(answer, wanted, status, pulse)

        return await self._try(attempts, url, request)

    async def entries(
        self, attempts: Attempts, folder: str, deep: bool, prefix: str, most: int | None
    ) -> Entries | None:
        async def names_in(below: str) -> Entries:
            url = join(folder, below)

            async def request(_: Pulse) -> Entries:
                async with await self._ask("GET", url, {}) as answer:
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
