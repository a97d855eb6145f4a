"""Runs requests on fsspec's event loop, which has a thread of its own in each process."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from uringpipe.errors import import_extra

T = TypeVar("T")

_Job = Callable[[Callable[[], None]], None]

_AT_ONCE = 32
_IDLE_S = 0.25

# For each process, the inboxes of the threads that wait for a call.
_idle: "dict[int, list[SimpleQueue[_Job]]]" = {}


def get_loop() -> asyncio.AbstractEventLoop:
    module = import_extra("fsspec.asyn", "remote")
    if not hasattr(module, "reset_after_fork"):  # without which a DataLoader's workers hang
        raise ModuleNotFoundError("URLs need fsspec 2025.3.1 or newer: upgrade it.", name="fsspec")
    loop: asyncio.AbstractEventLoop = module.get_loop()
    return loop


def start(work: Coroutine[Any, Any, T]) -> "Future[T]":
    try:
        return asyncio.run_coroutine_threadsafe(work, get_loop())
    except ImportError:
        work.close()
        raise


def wait(work: Coroutine[Any, Any, T]) -> T:
    """For any thread but the loop's. Ctrl-C ends the wait, and the work."""
    future = start(work)
    try:
        return future.result()
    finally:
        future.cancel()


def _serve(inbox: "SimpleQueue[_Job]", idle: "list[SimpleQueue[_Job]]") -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_S)(lambda: idle.append(inbox))
        except Empty:
            with suppress(ValueError):  # unless it has just been taken
                return idle.remove(inbox)


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """On a thread that has just served another call, if there is one.

    An executor's threads would outlive the pass, and a stalled one would hold up the exit.
    """
    future: Future[T] = Future()

    def job(on_return: Callable[[], None]) -> None:
        if not future.set_running_or_notify_cancel():
            return on_return()
        try:
            settle = partial(future.set_result, function(*arguments))
        except BaseException as error:
            settle = partial(future.set_exception, error)
        on_return()  # first, so that the caller's next call finds this thread
        settle()

    idle = _idle.setdefault(os.getpid(), [])
    try:
        inbox = idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox, idle), name="uringpipe", daemon=True).start()
    inbox.put(job)
    return await asyncio.wrap_future(future)


async def each(function: Callable[[Any], Awaitable[T]], items: Iterable[Any]) -> list[T]:
    """The results in order, with several calls under way. The first error ends them all."""
    numbered = list(enumerate(items))
    results: list[Any] = [None] * len(numbered)
    remaining = iter(numbered)

    async def work() -> None:
        for number, item in remaining:
            results[number] = await function(item)

    tasks = [asyncio.ensure_future(work()) for _ in range(min(_AT_ONCE, len(numbered)))]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    return results
