"""Runs requests on fsspec's event loop, which has a thread of its own in each process."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

from uringpipe.errors import import_extra

T = TypeVar("T")

_AT_ONCE = 32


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


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """An executor's threads would outlive the pass, and a stalled one would hold up the exit."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name="uringpipe", daemon=True).start()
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
