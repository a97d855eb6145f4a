"""Asks about URLs and reads them: from a copy where there is one, and else through a driver."""

import hashlib
import re
from collections.abc import Awaitable, Mapping
from typing import Any

from uringpipe.storage.network.attempts import Attempts, Contacts, Tally
from uringpipe.storage.network.copies import Copies, Name
from uringpipe.storage.network.driver import NO_VERSION, Driver, Entries
from uringpipe.storage.network.drivers import driver_for
from uringpipe.storage.network.loop import in_thread
from uringpipe.storage.network.urls import Url, lasting_name, split
from uringpipe.storage.store import Status

# Beside an endpoint, these options decide which file a URL leads to.
_PLACES = ("endpoint", "port", "username", "account_name", "account_host", "params")
_ACCOUNT = re.compile(r"(?:AccountName|BlobEndpoint)=[^;]*")


def real_name(url: str, options: Mapping[str, Any]) -> str:
    """The same for each way of signing a URL, and another for the same bucket on another server."""
    endpoint = options.get("endpoint_url") or (options.get("client_kwargs") or {}).get(
        "endpoint_url"
    )
    places = [f"{name}={options[name]}" for name in _PLACES if options.get(name)]
    places += _ACCOUNT.findall(options.get("connection_string") or "")
    return " ".join([lasting_name(url), str(endpoint or options.get("host") or ""), *places])


class Client:
    """Its coroutines run on fsspec's loop, and count their requests in `tally`."""

    def __init__(
        self,
        options: Mapping[str, Any],
        contacts: Contacts,
        pins: dict[str, str],
        copies: Copies | None,
        tally: Tally,
    ) -> None:
        self._options = options
        self.copies = copies
        self._options_text = hashlib.sha256(ascii(options).encode()).hexdigest()
        self._attempts = Attempts(options, contacts, pins, tally)
        self.tally = tally

    def _driver(self, url: str) -> Awaitable[Driver]:
        return driver_for(url, self._options, self._options_text)

    async def connect(self, url: str) -> None:
        await self._driver(url)

    def name_of(self, url: str) -> Name:
        return Name.of(real_name(split(url)[0], self._options), real_name(url, self._options))

    async def status(self, url: str) -> Status:
        return await (await self._driver(url)).status(self._attempts, url)

    async def entries(
        self, folder: str, deep: bool = False, prefix: str = "", most: int | None = None
    ) -> Entries | None:
        return await (await self._driver(folder)).entries(
            self._attempts, folder, deep, prefix, most
        )

    async def upload(self, source: str, url: str) -> None:
        # Giving up loses the file, so even a server that hasn't answered yet gets the whole time.
        self._attempts.contacts.answered.add(Url.of(url).server)
        await (await self._driver(url)).upload(self._attempts, source, url)

    async def read(
        self, url: str, start: int, stop: int, status: Status | None, keep: bool = True
    ) -> tuple[bytes, Status]:
        """A range, cut short at the file's end, of the version given or else of the present one.

        Another version is an OSError with ESTALE.
        """
        if status and start >= (stop := min(stop, status.size)):
            return b"", status
        copies = self.copies
        name = self.name_of(url) if self.copies else None
        if copies and name and status and status.mtime_ns != NO_VERSION and copies.may_have(name):
            data = await in_thread(copies.read, name, status, start, stop)
            if data is not None:
                self.tally.bytes_cached += len(data)
                return data, status
        driver = await self._driver(url)
        data, status = await driver.read(self._attempts, url, start, stop, status)
        self.tally.bytes_fetched += len(data)
        if keep and copies and name and data and status.mtime_ns != NO_VERSION:
            await in_thread(copies.write, name, status, start, data)
        return data, status
