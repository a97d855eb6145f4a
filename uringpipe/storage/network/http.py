"""HTTP through fsspec's session, whose answers say which version of a file they come from."""

import errno
import os
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from html.parser import HTMLParser
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

from uringpipe.errors import printable
from uringpipe.storage.network import loop, web
from uringpipe.storage.network.answers import MOST_PASSED_BYTES, version_in
from uringpipe.storage.network.attempts import Attempts, Pulse
from uringpipe.storage.network.driver import Driver, Entries
from uringpipe.storage.network.failures import ChangedError, EncodedError, RedirectedError
from uringpipe.storage.network.urls import Url, join, plain_name
from uringpipe.storage.store import Status

if TYPE_CHECKING:
    from aiohttp import ClientResponse

_DEEPEST = 32
_UPLOAD_STEP_BYTES = 1 << 18

_UPLOAD_ADVICE = "Give credentials in storage_options, or write to the URL that takes the file"
_MARKUP_STARTS = (b"<", b"\n", b"\r")
_CODINGS = re.compile(r"gzip|deflate|br\b|zstd|compress", re.IGNORECASE)
_DECODED = re.compile(r"gzip|deflate|br|zstd", re.IGNORECASE)  # aiohttp passes the others on
# Servers mark such a file's own bytes as coded. The engine inflates TFRecords in any case.
_CODED_BY_NATURE = re.compile(r"\.(gz|tgz|zlib|tfrecords?(-\d+-of-\d+)?)$")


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


def _is_page(answer: "ClientResponse") -> bool:
    return bool(answer.ok and answer.content_type == "text/html")


def _is_folder(answer: "ClientResponse", url: str) -> bool:
    """A folder's page keeps the folder's name through a redirect, and a login page doesn't."""
    name = plain_name(url).rstrip("/").rpartition("/")[2]
    path = answer.url.path
    return _is_page(answer) and path.endswith("/") and (not answer.history or f"/{name}/" in path)


def _is_coded(answer: "ClientResponse", url: str) -> bool:
    """Whether the body isn't the file's own bytes, although those were asked for."""
    coding = answer.headers.get("Content-Encoding", "")
    is_coded = answer.ok and _CODINGS.search(coding)
    return bool(is_coded) and not _CODED_BY_NATURE.search(plain_name(url))


class HttpDriver(Driver):
    @staticmethod
    def system_for(kind: Any, options: dict[str, Any]) -> Any:
        client = web.session_options(options.get("client_kwargs"))
        return kind(**options | {"client_kwargs": client})

    def __init__(self, system: Any, url: Url) -> None:
        super().__init__(system, url)
        self._redirects = web.Redirects()
        self._coded: set[str] = set()  # the URLs whose bodies have come coded

    async def _ask(
        self, method: str, url: str, headers: dict[str, str], **more: Any
    ) -> "ClientResponse":
        options = self.system.kwargs | more
        options["headers"] = {**(options.get("headers") or {}), **headers}
        return await web.ask(await self.system.set_session(), method, url, **options)

    async def status(self, attempts: Attempts, url: str) -> Status:
        """By a GET, as a signed URL allows no HEAD."""
        return (await self.read(attempts, url, 0, 1, None))[1]

    async def read(
        self, attempts: Attempts, url: str, start: int, stop: int, status: Status | None
    ) -> tuple[bytes, Status]:
        wanted = range(start, stop)
        options = dict(self.system.kwargs)
        options["headers"] = web.with_range(options.get("headers"), wanted)
        # Only the URL itself can say which version is the present one.
        get = self._redirects.get if status else self._redirects.follow

        async def request(pulse: Pulse) -> tuple[bytes, Status]:
            if url in self._coded:
                return await self._read_decoded(url, wanted, status, pulse)
            async with await get(await self.system.set_session(), url, **options) as answer:
                if _is_folder(answer, url):
                    raise IsADirectoryError
                if is_coded := _is_coded(answer, url):
                    data, found = await self._read_decoded(url, wanted, status, pulse)
                else:
                    data, found = await web.range_in(answer, wanted, status, pulse)
                is_markup = _is_page(answer) and not start and data.startswith(_MARKUP_STARTS)
                if is_markup and answer.history and not plain_name(url).endswith((".html", ".htm")):
                    raise RedirectedError(answer.url, "Give credentials in storage_options")
                if is_coded:
                    self._coded.add(url)
                return data, found

        return await self._try(attempts, url, request)

    async def _read_decoded(
        self, url: str, wanted: range, expected: Status | None, pulse: Pulse
    ) -> tuple[bytes, Status]:
        """Ranges count coded bytes, so the file is fetched whole. That serves small ones."""
        data = bytearray()
        async with await self._ask("GET", url, {}, auto_decompress=True) as answer:
            answer.raise_for_status()
            if _is_coded(answer, url) and not _DECODED.fullmatch(
                answer.headers["Content-Encoding"]
            ):
                raise EncodedError
            async for part in answer.content.iter_any():
                pulse()
                data += part
                if len(data) > MOST_PASSED_BYTES:
                    raise EncodedError
            status = Status(len(data), version_in(answer.headers))
        if expected not in (None, status):
            raise ChangedError
        return bytes(data[wanted.start : wanted.stop]), status

    async def entries(
        self, attempts: Attempts, folder: str, deep: bool, prefix: str, most: int | None
    ) -> Entries | None:
        async def names_in(below: str) -> Entries:
            url = join(folder, below)

            async def request(_: Pulse) -> Entries:
                async with await self._ask("GET", url, {}, auto_decompress=True) as answer:
                    answer.raise_for_status()
                    page = await answer.text(errors="replace") if _is_page(answer) else ""
                    return {below + name: None for name in _Links(str(answer.url), page).names}

            return await self._try(attempts, url, request, silence=1)

        if most is not None:
            return None  # that is a search for statuses, which no such page has
        found = level = await names_in("")
        for _ in range(_DEEPEST if deep else 0):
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

        size = os.path.getsize(source)

        async def request(pulse: Pulse) -> bool:
            """Whether the answer says for sure that the file was stored."""
            length = {"Content-Length": str(size)}
            sending = self._ask("PUT", url, length, data=body(pulse), allow_redirects=False)
            async with await sending as answer:
                answer.raise_for_status()
                if answer.status >= 300:
                    raise RedirectedError(answer.headers.get("Location"), _UPLOAD_ADVICE)
                return not (answer.status == 200 and _is_page(answer) and await answer.read())

        if await self._try(attempts, url, request, silence=1):
            return
        with suppress(OSError), open(source, "rb") as file:
            head, stored = await self.read(attempts, url, 0, _UPLOAD_STEP_BYTES, None)
            if stored.size == size and head == file.read(_UPLOAD_STEP_BYTES):
                return
        cause = "the server answered with a web page, such as a login page, and lacks the file"
        raise PermissionError(errno.EACCES, f"{cause}. {_UPLOAD_ADVICE}", printable(url))
