"""Tells the failures that may pass from those that won't, and words them without credentials."""

import asyncio
import errno
import os
from collections.abc import Iterator, Mapping
from typing import Any

from uringpipe.errors import CHANGED, printable

# By name, as these belong to aiohttp, botocore, requests and httpx, which may not be installed.
_PASSING = {
    *("ClientConnectionError", "ClientPayloadError", "HttpProcessingError", "HTTPClientError"),
    *("ConnectionError", "IncompleteReadError", "ResponseParserError", "ChunkedEncodingError"),
    *("Timeout", "TimeoutError", "TransportError", "gaierror"),
}
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_PLAIN_OPTIONS = ("endpoint_url", "region_name", "host", "project", "profile")
_SECRET_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_SAS_TOKEN", "HF_TOKEN"),
)


class PassingError(Exception):
    """An answer that can't be used, though the next one may be."""


class ChangedError(Exception):
    """The object is no longer the version that was asked for."""


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):
        if error is not None:
            yield error
            error = error.__cause__


def http_status(error: BaseException) -> int | None:
    for link in _chain(error):
        response = getattr(link, "response", None)
        if isinstance(response, Mapping):
            if response.get("Error", {}).get("Code") == "RequestTimeout":  # S3 sends it as 400
                return 408
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(response, "status_code", None) or getattr(link, "status", None)
        if isinstance(status := status or vars(link).get("code"), int) and status >= 300:
            return status
    return None


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for link in _chain(error) for kind in type(link).__mro__}


def may_pass(error: Exception) -> bool:
    status = http_status(error)
    if status in (408, 429) or (status and status >= 500 and status != 501):
        return True
    if isinstance(error, _LASTING):
        return False
    return isinstance(error, PassingError | asyncio.TimeoutError) or bool(_kinds(error) & _PASSING)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [item for name, item in value.items() if name not in _PLAIN_OPTIONS]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, str):
        yield from (value, *value.split()[1:])  # as the token in "Bearer token"


def _cause(error: Exception, options: Mapping[str, Any]) -> str:
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    status = http_status(error)
    if status and isinstance(message := getattr(error, "message", None), str):
        text = message
    secrets = {*_strings(options), *(os.environ.get(name, "") for name in _SECRET_VARIABLES)}
    for secret in sorted(secrets, key=len, reverse=True):
        text = str(text).replace(secret, "***") if len(secret) >= 4 else text
    kind = f"HTTP {status}" if status else type(error).__name__
    return printable(text if isinstance(error, PassingError) else f"{kind}: {text}".rstrip(": "))


def to_error(error: Exception, url: str, options: Mapping[str, Any], prefix: str = "") -> OSError:
    """It holds nothing of the driver's exception but words, as that may hold headers and keys."""
    status, name = http_status(error), printable(url)
    if isinstance(error, ChangedError):
        return OSError(errno.ESTALE, CHANGED, name)
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        return OSError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    if isinstance(error, IsADirectoryError):
        return OSError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    refused = status in (401, 403) or {"PermissionError", "NoCredentialsError"} & _kinds(error)
    code = errno.EACCES if refused and not prefix else errno.EIO
    return OSError(code, prefix + _cause(error, options), name)
