"""S3 through s3fs's client, whose answers say which version of an object they come from."""

import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from uringpipe.storage.network.answers import describe, range_header, take_range
from uringpipe.storage.network.attempts import SILENCE, Attempts, Pulse
from uringpipe.storage.network.driver import Entries, Page, PagedDriver, version_of
from uringpipe.storage.network.failures import (
    ChangedError,
    RefreshError,
    found_no_credentials,
    http_status,
)
from uringpipe.storage.network.urls import Url
from uringpipe.storage.store import Status

T = TypeVar("T")

_BODY_STEP_BYTES = 16 << 20
_SINGLE_UPLOAD_BYTES = 64 << 20
# These buckets, and their access points, are listed only by a prefix that ends with a slash.
_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")


def _code_and_headers(answer: dict[str, Any]) -> tuple[int, dict[str, str]]:
    metadata = answer["ResponseMetadata"]
    return metadata["HTTPStatusCode"], metadata["HTTPHeaders"]


class S3Driver(PagedDriver):
    @staticmethod
    def system_for(kind: Any, options: dict[str, Any]) -> Any:
        # botocore allows ten connections, and its retries would be neither counted nor bounded.
        config = {"max_pool_connections": 4096, "retries": {"total_max_attempts": 1}}
        return kind(**options | {"config_kwargs": config | (options.get("config_kwargs") or {})})

    def __init__(self, system: Any, url: Url) -> None:
        super().__init__(system, url)
        system.retries = 1
        self._uploader: Any = None

    def _try(
        self,
        attempts: Attempts,
        url: str,
        request: Callable[[Pulse], Awaitable[T]],
        silence: float | None = SILENCE,
    ) -> Awaitable[T]:
        """A client that was made while the credentials' source was down never asks it again."""

        async def logged_in(pulse: Pulse) -> T:
            try:
                result = await request(pulse)
            except Exception as error:
                if self._server in attempts.contacts.logged_in and found_no_credentials(error):
                    await self.system.set_session(refresh=True)
                    raise RefreshError from None
                raise
            attempts.contacts.logged_in.add(self._server)
            return result

        return super()._try(attempts, url, logged_in, silence)

    async def _ask(self, method: str, url: str, **arguments: Any) -> Any:
        bucket, key, version = self.system.split_path(url)
        if not key or key.endswith("/"):
            raise IsADirectoryError
        arguments |= {"VersionId": version} if version else {}
        return await self.system._call_s3(
            method, Bucket=bucket, Key=key, **arguments, **self.system.req_kw
        )

    async def status(self, attempts: Attempts, url: str) -> Status:
        async def request(_: Pulse) -> Status:
            return describe(*_code_and_headers(await self._ask("head_object", url)))[1]

        return await self._try(attempts, url, request)

    async def read(
        self, attempts: Attempts, url: str, start: int, stop: int, status: Status | None
    ) -> tuple[bytes, Status]:
        async def request(pulse: Pulse) -> tuple[bytes, Status]:
            try:
                answer = await self._ask("get_object", url, Range=range_header(start, stop))
            except OSError as error:
                if http_status(error) != 416:
                    raise
                now = await self.status(attempts, url)
                if status not in (None, now) or start < now.size:
                    raise ChangedError from None
                return b"", now
            try:
                read = partial(answer["Body"].read, _BODY_STEP_BYTES)
                wanted = range(start, stop)
                return await take_range(*_code_and_headers(answer), read, wanted, status, pulse)
            finally:
                answer["Body"].close()

        return await self._try(attempts, url, request)

    async def upload(self, attempts: Attempts, source: str, url: str) -> None:
        """A large file goes in parts, and only s3fs's own retries can repeat just one of them."""
        if os.path.getsize(source) <= _SINGLE_UPLOAD_BYTES:
            return await super().upload(attempts, source, url)
        if self._uploader is None:
            options = dict(self.system.storage_options)
            options["config_kwargs"] = {**options["config_kwargs"], "retries": {}}
            self._uploader = type(self.system)(**options, skip_instance_cache=True)
        await self._try(attempts, url, lambda _: self._uploader._put_file(source, url), None)

    async def pages(
        self, attempts: Attempts, folder: str, deep: bool, prefix: str
    ) -> AsyncGenerator[Page, None]:
        bucket, key, _ = self.system.split_path(folder.rstrip("/"))
        below = f"{key}/" if key else ""
        prefix = "" if bucket.endswith(_DIRECTORY_BUCKETS) else prefix
        arguments = {"Bucket": bucket, "Prefix": below + prefix, **self.system.req_kw}
        arguments |= {} if deep else {"Delimiter": "/"}
        while True:
            page = await self._try(
                attempts, folder, lambda _: self.system._call_s3("list_objects_v2", **arguments)
            )
            found: Entries = {
                item["Prefix"][len(below) :]: None for item in page.get("CommonPrefixes", ())
            }
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):  # a console's marker for a folder
                    status = Status(item["Size"], version_of(item.get("ETag")))
                    found[item["Key"][len(below) :]] = status if status.mtime_ns else None
            yield Page(found, is_last=not page.get("IsTruncated"))
            arguments["ContinuationToken"] = page["NextContinuationToken"]
