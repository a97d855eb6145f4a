"""Requests through an aiohttp session, for the drivers that make their own."""

import asyncio
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass
from weakref import WeakValueDictionary

from uringpipe.errors import import_extra
from uringpipe.storage.network.answers import range_header, take_range
from uringpipe.storage.network.attempts import Pulse
from uringpipe.storage.network.failures import ChangedError
from uringpipe.storage.store import Status

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession
    from yarl import URL

_ORIGIN_AND_REST = re.compile(r"([^/]*//[^/?#]*)([^#]*).*", re.DOTALL)
_UNSENDABLE = re.compile(r"[^!-~]|%(?![0-9A-Fa-f]{2})")
_LOGIN_HEADERS = ("authorization", "cookie")
_EXPIRED = (400, 401, 403, 404, 410)
_MOST_TARGETS = 1 << 14
_MOST_ERROR_BYTES = 4096


def proxy_options() -> dict[str, Any]:
    """For a session that sends each request, a redirected one too, through the environment's proxy.

    aiohttp's `trust_env` would do that on a thread for each request. It would also add a login from
    `.netrc`, and then refuse any request that has a token.
    """
    proxies = getproxies()
    if not {"http", "https"} & proxies.keys():
        return {}
    aiohttp = import_extra("aiohttp", "remote")
    yarl = import_extra("yarl", "remote")

    @lru_cache(1024)
    def proxy_for(scheme: str, host: str) -> Any:
        if scheme not in proxies or proxy_bypass(host):
            return None
        proxy = proxies[scheme]
        return yarl.URL(proxy if "://" in proxy else f"http://{proxy}")

    def request(method: str, url: "URL", **options: Any) -> Any:
        options["proxy"] = options.get("proxy") or proxy_for(url.scheme, f"{url.host}:{url.port}")
        return aiohttp.ClientRequest(method, url, **options)

    return {"request_class": request}


def session_options(given: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Ranges count the bytes as they are sent, and a signature holds for a URL as it is spelt."""
    fixed = {"auto_decompress": False, "requote_redirect_url": False}
    return {**proxy_options(), **(given or {}), **fixed}


@lru_cache(1024)
def as_spelt(url: str) -> "URL":
    """The URL for aiohttp, which would otherwise quote it in its own way."""
    parts = _ORIGIN_AND_REST.fullmatch(url)
    yarl = import_extra("yarl", "remote")
    assert parts is not None
    rest = _UNSENDABLE.sub(lambda found: quote(found[0], errors="surrogateescape"), parts[2])
    spelt: URL = yarl.URL(str(yarl.URL(parts[1])).removesuffix("/") + rest, encoded=True)
    return spelt


@cache
def _no_timeout() -> Any:
    """aiohttp would end any request after five minutes, however well it was going."""
    return import_extra("aiohttp", "remote").ClientTimeout()


async def ask(
    session: "ClientSession", method: str, url: "str | URL", **options: Any
) -> "ClientResponse":
    options.setdefault("timeout", _no_timeout())
    options["headers"] = {**(options.get("headers") or {}), "Accept-Encoding": "identity"}
    return await session.request(method, as_spelt(url) if isinstance(url, str) else url, **options)


def with_range(headers: Mapping[str, str] | None, wanted: range) -> dict[str, str]:
    return {**(headers or {}), "Range": range_header(wanted.start, wanted.stop)}


async def raise_for_status(answer: "ClientResponse") -> None:
    """With the server's own words, where it sends them as GCS and the Hub do."""
    if not answer.ok and answer.content_type == "application/json":
        with suppress(ValueError, LookupError, TypeError):
            error = json.loads(await answer.content.read(_MOST_ERROR_BYTES))["error"]
            answer.reason = error if isinstance(error, str) else str(error["message"])
    answer.raise_for_status()


async def range_in(
    answer: "ClientResponse",
    wanted: range,
    expected: Status | None,
    pulse: Pulse,
    version: int | None = None,
) -> tuple[bytes, Status]:
    """`version` is the file's, where that isn't told by an ETag."""
    if answer.status == 416:
        if wanted.start or (expected and expected.size):
            raise ChangedError
        return b"", expected or Status(0, 0)
    await raise_for_status(answer)
    headers = {name.lower(): value for name, value in answer.headers.items()}
    read = answer.content.readany
    return await take_range(answer.status, headers, read, wanted, expected, pulse, version)


def _adds_login(session: "ClientSession") -> bool:
    """Such a session would give its login to any host that it was sent straight to."""
    return bool(getattr(session, "auth", None)) or any(n in session.headers for n in _LOGIN_HEADERS)


class Redirects:
    """Remembers where URLs were redirected to, and goes straight there until that is refused."""

    def __init__(self) -> None:
        self._targets: dict[str, URL | None] = {}  # None for a URL that wasn't redirected
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def follow(self, session: "ClientSession", url: str, **options: Any) -> "ClientResponse":
        """Ask for the URL itself."""
        answer = await ask(session, "GET", url, **options)
        if answer.ok:
            self._targets[url] = answer.url if answer.history and not _adds_login(session) else None
            if len(self._targets) > _MOST_TARGETS:
                del self._targets[next(iter(self._targets))]
        return answer

    async def _ask_target(
        self, session: "ClientSession", url: str, target: "URL", options: dict[str, Any]
    ) -> "ClientResponse":
        """As after a redirect, only the same host gets the login."""
        first = as_spelt(url)
        options = {**options, "params": None}
        if target.origin() == first.origin():
            target = target.with_user(first.user).with_password(first.password)
        else:
            headers = options["headers"].items()
            options["headers"] = {n: v for n, v in headers if n.lower() not in _LOGIN_HEADERS}
            options = {n: v for n, v in options.items() if n not in ("auth", "cookies")}
        return await ask(session, "GET", target, **options)

    async def get(self, session: "ClientSession", url: str, **options: Any) -> "ClientResponse":
        for _ in range(2):
            if url not in self._targets:
                # The reads of a file begin together, and one of them finds the way for all.
                async with self._locks.setdefault(url, asyncio.Lock()):
                    if url not in self._targets:
                        return await self.follow(session, url, **options)
            if (target := self._targets[url]) is None:
                break
            has_served = False
            try:
                answer = await self._ask_target(session, url, target, options)
                has_served = answer.ok
            finally:
                if not has_served and self._targets.get(url) is target:
                    del self._targets[url]
            if answer.status not in _EXPIRED:
                return answer
            answer.close()
        return await self.follow(session, url, **options)
