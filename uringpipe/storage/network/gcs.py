"""Google Cloud Storage, with gcsfs's credentials and session. A read names its generation."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from uringpipe.errors import import_extra
from uringpipe.storage.network import web
from uringpipe.storage.network.attempts import SILENCE, Attempts, Pulse
from uringpipe.storage.network.driver import NO_VERSION, Entries, Page, PagedDriver
from uringpipe.storage.network.failures import ChangedError, EncodedError, RefreshError
from uringpipe.storage.network.urls import join
from uringpipe.storage.store import Status

T = TypeVar("T")

_LISTED = "nextPageToken,prefixes,items(name,size,generation,contentEncoding)"


def _status_of(item: Mapping[str, Any]) -> Status | None:
    # GCS inflates such an object as it sends it, so its size and its ranges are both untrue.
    if item.get("contentEncoding") == "gzip":
        return None
    return Status(int(item["size"]), int(item.get("generation") or NO_VERSION))


class GcsDriver(PagedDriver):
    """gcsfs's own requests hide the headers of their answers, and have retries of their own."""

    @staticmethod
    def system_for(kind: Any, options: dict[str, Any]) -> Any:
        # gcsfs's default class opens a gRPC channel, which crashes or hangs forked workers.
        plain = import_extra("gcsfs.core", "remote").GCSFileSystem
        session = {**web.proxy_options(), **(options.get("session_kwargs") or {})}
        return plain(**options | {"version_aware": True, "session_kwargs": session})

    def _try(
        self,
        attempts: Attempts,
        url: str,
        request: Callable[[Pulse], Awaitable[T]],
        silence: float | None = SILENCE,
    ) -> Awaitable[T]:
        """gcsfs goes on without credentials if their source was down when it first asked."""
        login = self.system.credentials

        async def logged_in(pulse: Pulse) -> T:
            if login.credentials is None and self._server in attempts.contacts.logged_in:
                await self._blocking(login.connect)
                if login.credentials is None:
                    raise RefreshError
            if login.credentials is not None:
                attempts.contacts.logged_in.add(self._server)
            return await request(pulse)

        return super()._try(attempts, url, logged_in, silence)

    async def _get(
        self, path: str, query: dict[str, Any], headers: dict[str, str], root: str | None = None
    ) -> Any:
        system = self.system
        if payer := system.requester_pays:
            query = {**query, "userProject": payer if isinstance(payer, str) else system.project}
        words = urlencode({name: value for name, value in query.items() if value}, quote_via=quote)
        system.credentials.apply(headers)
        url = f"{root or system.base}{path}?{words}"
        session = await self._call("set_session")
        return await web.ask(session, "GET", url, headers=headers, auto_decompress=False)

    async def _json(self, path: str, query: dict[str, Any]) -> Any:
        async with await self._get(path, query, {}) as answer:
            await web.raise_for_status(answer)
            return await answer.json(content_type=None)

    def _object(self, url: str) -> tuple[str, str | None]:
        """Its path in the API, and the generation if the URL names one."""
        bucket, key, generation = self.system.split_path(url)
        if not key or key.endswith("/"):
            raise IsADirectoryError
        return f"b/{quote(bucket, safe='')}/o/{quote(key, safe='')}", generation

    async def _status(self, url: str) -> Status:
        path, generation = self._object(url)
        if (status := _status_of(await self._json(path, {"generation": generation}))) is None:
            raise EncodedError
        return status

    async def status(self, attempts: Attempts, url: str) -> Status:
        return await self._try(attempts, url, lambda _: self._status(url))

    async def read(
        self, attempts: Attempts, url: str, start: int, stop: int, status: Status | None
    ) -> tuple[bytes, Status]:
        root = self.system.base.removesuffix("storage/v1/") + "download/storage/v1/"

        async def request(pulse: Pulse) -> tuple[bytes, Status]:
            path, named = self._object(url)
            wanted = range(start, stop)
            query = {"alt": "media", "generation": status.mtime_ns if status else named}
            async with await self._get(path, query, web.with_range({}, wanted), root) as answer:
                if answer.status == 404 and status:
                    await self._status(url)  # which raises if no other generation is there
                    raise ChangedError
                if answer.headers.get("x-goog-stored-content-encoding") == "gzip":
                    raise EncodedError
                sent = answer.headers.get("x-goog-generation") or query["generation"]
                return await web.range_in(answer, wanted, status, pulse, int(sent or NO_VERSION))

        return await self._try(attempts, url, request)

    async def pages(
        self, attempts: Attempts, folder: str, deep: bool, prefix: str
    ) -> AsyncGenerator[Page, None]:
        bucket, _, below = self._path(join(folder, "")).partition("/")
        path = f"b/{quote(bucket, safe='')}/o"
        query = {"prefix": below + prefix, "delimiter": not deep and "/", "fields": _LISTED}
        while True:
            page = await self._try(attempts, folder, lambda _: self._json(path, query))
            found: Entries = {name[len(below) :]: None for name in page.get("prefixes", ())}
            for item in page.get("items", ()):
                if not item["name"].endswith("/"):  # a console's marker for a folder
                    found[item["name"][len(below) :]] = _status_of(item)
            query["pageToken"] = page.get("nextPageToken")
            yield Page(found, is_last=not query["pageToken"])
