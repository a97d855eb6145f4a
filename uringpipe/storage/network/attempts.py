"""Makes a request again, with growing pauses, until it succeeds or the time is up."""

import asyncio
import os
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from uringpipe.storage.network import failures

T = TypeVar("T")

_RETRY_S = 60.0
# A server that has never answered is more likely a mistake in its address than an outage.
_FIRST_CONTACT_S = 5.0
_LEAST_SILENCE_S = 0.5
_FIRST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 5.0

# As a multiple of the time to retry: how long a request may receive nothing.
SILENCE = 0.25
# Likewise, how long it may wait in all where a server says how long to. The Hub's limits hold for
# five minutes at a time.
_MOST_ASKED = 20

# Not the global generator, whose sequence is the user's.
_jitter = random.SystemRandom()


@dataclass
class Tally:
    """docs/remote.md describes these, under `stats()`."""

    requests: int = 0
    retries: int = 0
    bytes_fetched: int = 0
    bytes_cached: int = 0


@dataclass
class Contacts:
    """What a store has learnt of servers. Its copies in worker processes start from this."""

    answered: set[str] = field(default_factory=set)
    logged_in: set[str] = field(default_factory=set)  # those for which credentials were found


class Pulse:
    """A request calls this whenever bytes arrive, so that a slow one isn't taken for stalled."""

    def __init__(self, silence_s: float | None) -> None:
        self._silence_s = silence_s
        self._last = time.monotonic()

    def __call__(self) -> None:
        self._last = time.monotonic()

    async def watch(self, request: Awaitable[T]) -> T:
        if self._silence_s is None:
            return await request
        task = asyncio.ensure_future(request)
        try:
            while (left := self._last + self._silence_s - time.monotonic()) > 0:
                if (await asyncio.wait([task], timeout=left))[0]:
                    return task.result()
            raise failures.PassingError(f"the server sent nothing for {self._silence_s:.3g} s")
        finally:
            if not task.cancel() and not task.cancelled():
                task.exception()  # or asyncio would log it


def retry_seconds() -> float:
    text = os.environ.get("URINGPIPE_RETRY_SECONDS") or str(_RETRY_S)
    try:
        if 0 < (seconds := float(text)) < float("inf"):
            return seconds
    except ValueError:
        pass
    raise ValueError(f"URINGPIPE_RETRY_SECONDS must be a number above 0, not {text!r}")


class Attempts:
    """`pins` holds the commit that each branch is read at. It and `contacts` are the store's."""

    def __init__(
        self, options: Mapping[str, Any], contacts: Contacts, pins: dict[str, str], tally: Tally
    ) -> None:
        self.tally = tally
        self.pins = pins
        self._options = options
        self.contacts = contacts
        self._retry_s = retry_seconds()

    def silence_s(self, silence: float = SILENCE) -> float:
        return max(_LEAST_SILENCE_S, silence * self._retry_s)

    async def make(
        self, url: str, server: str, request: Callable[[Pulse], Awaitable[T]], silence: float | None
    ) -> T:
        """Raises only OSError. An attempt may be silent for `silence` times the time to retry."""
        first_failure: float | None = None
        count = 0
        asked_in_all_s = 0.0
        while True:
            count += 1
            self.tally.requests += 1
            pulse = Pulse(silence and self.silence_s(silence))
            try:
                result = await pulse.watch(request(pulse))
                self.contacts.answered.add(server)
                return result
            except Exception as error:
                if not self._is_worth_repeating(error, server):
                    failure = failures.to_error(error, url, self._options)
                    break
                first_failure = first_failure or time.monotonic()
                spent_s = time.monotonic() - first_failure
                limit_s = self._retry_s if server in self.contacts.answered else _FIRST_CONTACT_S
                left_s = min(limit_s, self._retry_s) - (spent_s - asked_in_all_s)
                asked_s = failures.asked_pause_s(error)
                asked_in_all_s += asked_s
                asks_too_much = asked_in_all_s > _MOST_ASKED * self._retry_s
                if asks_too_much or left_s <= 0:
                    prefix = f"Gave up after {count} attempts in {spent_s:.1f} s"
                    if asks_too_much:
                        prefix += f", as the server asks for a pause of {asked_s:.0f} s"
                    failure = failures.to_error(error, url, self._options, f"{prefix}; the last: ")
                    break
            self.tally.retries += 1
            pause_s = min(_LONGEST_PAUSE_S, _FIRST_PAUSE_S * 2 ** min(count, 16))
            await asyncio.sleep(asked_s + min(left_s, _jitter.uniform(pause_s / 2, pause_s)))
        raise failure  # out here, so that the driver's exception isn't its context

    def _is_worth_repeating(self, error: Exception, server: str) -> bool:
        """It also notes whether the error is the server's own answer."""
        if failures.is_failed_refresh(error):
            return True
        may_pass = failures.may_pass(error)
        if failures.http_status(error) or not may_pass:
            self.contacts.answered.add(server)
        return may_pass
