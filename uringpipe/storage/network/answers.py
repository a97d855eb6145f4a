"""Checks an HTTP answer to a ranged request, and takes the wanted bytes from its body."""

import re
from collections.abc import Awaitable, Callable, Mapping

from uringpipe.storage.network.attempts import Pulse
from uringpipe.storage.network.driver import version_of, whole
from uringpipe.storage.network.failures import ChangedError, PassingError
from uringpipe.storage.store import Status

# A server that ignores ranges sends the file from its start each time. Up to this much is read
# and thrown away, which serves small files.
MOST_PASSED_BYTES = 32 << 20

_CONTENT_RANGE = re.compile(r"bytes[ =](?:(\d+)-\d+|\*)/(\d+)")


def range_header(start: int, stop: int) -> str:
    return f"bytes={start}-{max(start, stop - 1)}"


def version_in(headers: Mapping[str, str]) -> int:
    return version_of(headers.get("etag") or headers.get("last-modified"))


def describe(
    code: int, headers: Mapping[str, str], version: int | None = None
) -> tuple[int, Status]:
    """Where in the file the body starts, and the file's status. Header names are in lower case."""
    if version is None:
        version = version_in(headers)
    # Some servers send a range with the code 200.
    if stated := _CONTENT_RANGE.fullmatch(headers.get("content-range", "")):
        return int(stated[1] or 0), Status(int(stated[2]), version)
    if code != 200 or not headers.get("content-length", "").isdecimal():
        raise OSError("the server tells neither this file's size nor which range it has sent")
    return 0, Status(int(headers["content-length"]), version)


async def take_range(
    code: int,
    headers: Mapping[str, str],
    read: Callable[[], Awaitable[bytes]],
    wanted: range,
    expected: Status | None,
    pulse: Pulse,
    version: int | None = None,
) -> tuple[bytes, Status]:
    """`read` gives the next part of the body, and nothing at its end."""
    at, status = describe(code, headers, version)
    if expected not in (None, status):
        raise ChangedError
    start, stop = wanted.start, min(wanted.stop, status.size)
    if at > start:
        raise PassingError("the server sent another range than the one that was asked for")
    if start - at > MOST_PASSED_BYTES:
        raise PassingError("the server ignores the Range header, so download the file first")
    parts = []
    while at < stop and (part := await read()):
        pulse()
        parts.append(part[max(0, start - at) : stop - at])
        at += len(part)
    return whole(b"".join(parts), max(0, stop - start)), status
