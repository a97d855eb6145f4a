"""Tells the failures that may pass from those that won't, and words them without credentials."""

import asyncio
import errno
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from uringpipe.errors import CHANGED, printable
from uringpipe.storage.network.urls import Url

# By name, as the libraries that they belong to may not be installed.
_PASSING = {
    *("ClientConnectionError", "ClientPayloadError", "HttpProcessingError", "HTTPClientError"),
    *("ConnectionError", "IncompleteReadError", "ResponseParserError", "ChunkedEncodingError"),
    *("Timeout", "TimeoutError", "TransportError", "gaierror"),
    *("ServiceRequestError", "ServiceResponseError"),
}
_NO_CREDENTIALS = {
    *("NoCredentialsError", "TokenRetrievalError", "DefaultCredentialsError"),
    *("ClientAuthenticationError", "LocalTokenNotFoundError"),
}
# Credentials were found, and renewing them failed.
_NOT_REFRESHED = {
    *("RefreshError", "CredentialRetrievalError", "MetadataRetrievalError", "TokenRetrievalError")
}
_EXPIRED_CODES = ("ExpiredToken", "TokenRefreshRequired")
_AWS_LOGINS = ("AssumeRole", "GetRoleCredentials", "CreateToken")  # how these operations begin
_ANONYMOUS = {
    **dict.fromkeys(("s3", "s3a", "az", "abfs", "abfss"), '{"anon": True}'),
    **dict.fromkeys(("gs", "gcs"), '{"token": "anon"}'),
    "hf": '{"token": False}',
}
# As the Hub has it, `"api";r=0;t=55`, and as earlier drafts of that header do.
_SPENT_LIMIT = re.compile(r"\b(?:r|remaining)=0\s*[;,]\s*(?:t|reset)=(\d{1,9})\b")
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_PLAIN_OPTIONS = (
    *("endpoint_url", "endpoint", "region_name", "host", "project", "profile"),
    *("account_name", "account_host"),
)
_SECRET_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_SAS_TOKEN", "HF_TOKEN"),
    *("AZURE_STORAGE_CONNECTION_STRING", "AZURE_STORAGE_CLIENT_SECRET"),
)


class PassingError(Exception):
    """An answer that can't be used, though the next one may be."""


class RefreshError(Exception):
    """A worker process hasn't found the credentials that its parent did."""

    def __init__(self) -> None:
        super().__init__("the credentials that served before weren't found again")


class ChangedError(Exception):
    """The object is no longer the version that was asked for."""


class EncodedError(OSError):
    def __init__(self) -> None:
        cause = (
            "it is stored with Content-Encoding: gzip, so it can't be read in ranges. Store it "
            "without that header, or download it first"
        )
        super().__init__(errno.EIO, cause)


class RedirectedError(PermissionError):
    def __init__(self, target: object, advice: str) -> None:
        cause = f"the server redirects to {target}, which may be a login page. {advice}"
        super().__init__(errno.EACCES, cause)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):
        if error is not None:
            yield error
            error = error.__cause__


def http_status(error: BaseException) -> int | None:
    if _s3_code(error) == "RequestTimeout":  # S3 sends it as 400
        return 408
    for link in _chain(error):
        response = getattr(link, "response", None)
        if isinstance(response, Mapping):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(response, "status_code", None) or getattr(link, "status", None)
        if isinstance(status := status or vars(link).get("code"), int) and status >= 300:
            return status
        if type(link) is OSError and str(link).startswith("Forbidden"):  # as gcsfs has it
            return 403
    return None


def _headers(error: BaseException) -> dict[str, str]:
    for link in _chain(error):
        response = getattr(link, "response", None)
        if isinstance(response, Mapping):
            headers = response.get("ResponseMetadata", {}).get("HTTPHeaders")
        else:
            headers = getattr(response, "headers", None) or getattr(link, "headers", None)
        if headers:
            return {name.lower(): value for name, value in headers.items()}
    return {}


def asked_pause_s(error: Exception) -> float:
    """How long the server says to wait, in `Retry-After` or `RateLimit`."""
    headers = _headers(error)
    pauses = [0.0, *map(float, _SPENT_LIMIT.findall(headers.get("ratelimit", "")))]
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", after := headers.get("retry-after", "").strip()):
        pauses.append(float(after))
    with suppress(ValueError, OverflowError):
        pauses.append(parsedate_to_datetime(after).timestamp() - time.time())
    return max(pauses)


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for link in _chain(error) for kind in type(link).__mro__}


def _s3_code(error: BaseException) -> str | None:
    for link in _chain(error):
        if isinstance(response := getattr(link, "response", None), Mapping):
            return str(response.get("Error", {}).get("Code"))
    return None


def found_no_credentials(error: Exception) -> bool:
    return not http_status(error) and bool(_NO_CREDENTIALS & _kinds(error))


def is_failed_refresh(error: Exception) -> bool:
    """Whether credentials have run out, and their source hasn't given new ones."""
    kinds = _kinds(error)
    if kinds & _NOT_REFRESHED or _s3_code(error) in _EXPIRED_CODES:
        return True
    if any(getattr(link, "operation_name", "").startswith(_AWS_LOGINS) for link in _chain(error)):
        return True
    if "ClientAuthenticationError" in kinds:  # Azure's, which has a status if the store sent it
        return not http_status(error)
    return isinstance(error, RuntimeError) and "still expired" in str(error)  # botocore's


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
    is_ours = isinstance(error, PassingError | EncodedError | RedirectedError)
    text = str(text).partition("\nRequestId:")[0]  # after which Azure gives the whole answer
    return printable(text if is_ours else f"{kind}: {text}".rstrip(": "))


def to_error(error: Exception, url: str, options: Mapping[str, Any], prefix: str = "") -> OSError:
    """It holds nothing of the driver's exception but words, as that may hold headers and keys."""
    status = http_status(error)
    name = printable(url)
    if isinstance(error, ChangedError):
        return OSError(errno.ESTALE, CHANGED, name)
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        return OSError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    if isinstance(error, IsADirectoryError):
        return OSError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    lacks_login = status == 401 or found_no_credentials(error)
    refused = lacks_login or status == 403 or "PermissionError" in _kinds(error)
    is_lasting = not prefix or is_failed_refresh(error)
    cause = prefix + _cause(error, options)
    if lacks_login and (option := _ANONYMOUS.get(Url.of(url).protocol)):
        cause = (
            f"{cause.rstrip('.')}. Give credentials, or for public data storage_options={option}"
        )
    return OSError(errno.EACCES if refused and is_lasting else errno.EIO, cause, name)
