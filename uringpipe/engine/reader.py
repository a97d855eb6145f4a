"""Runs a native engine over a plan."""

import errno
import os
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from typing import Any

from uringpipe import arguments
from uringpipe.engine.batch import Batch, new_holder
from uringpipe.engine.extents import Piece
from uringpipe.engine.fetcher import Fetcher
from uringpipe.engine.library import ffi, lib
from uringpipe.engine.mapped import refuse_if_out_of_maps
from uringpipe.engine.permits import Permits
from uringpipe.engine.pool import BufferPool
from uringpipe.engine.routes import Routes
from uringpipe.engine.settings import BACKENDS, Settings
from uringpipe.errors import UringpipeError
from uringpipe.storage.network.attempts import Tally
from uringpipe.storage.remote import FsspecStore
from uringpipe.storage.store import Store

_REFUSALS = {
    errno.EPERM: "it is forbidden here, as under Docker's default seccomp profile or "
    "kernel.io_uring_disabled; allow io_uring_setup and io_uring_enter in the profile, or set "
    "that sysctl to 0",
    errno.ENOSYS: "this kernel lacks it; it needs Linux 5.6 or newer, outside gVisor",
    errno.ENOMEM: "the limit on locked memory is too low; raise `ulimit -l`",
    errno.ENOTSUP: "this build has no liburing; install liburing-dev (apt) or liburing-devel "
    "(dnf), and reinstall uringpipe with pip's --no-cache-dir",
}

_warned_of_fallback = False


def _no_threads(code: int) -> OSError:
    refuse_if_out_of_maps(code)
    return OSError(code, f"uringpipe couldn't start its threads: {os.strerror(code)}")


class Engine:
    """One pass. `store` reaches those of the plan's paths that are URLs.

    With `permits`, it has threads and descriptors only while it holds one of those.
    """

    def __init__(
        self,
        plan: Iterator[Piece],
        pool: BufferPool,
        settings: Settings,
        store: Store | None = None,
        permits: Permits | None = None,
    ) -> None:
        self.fallback_reason: str | None = None
        self.plan_error: Exception | None = None
        self._plan = plan
        self._store = store
        self._routes: Routes | None = None
        self._fetcher: Fetcher | None = None
        # In a garbage cycle the engine may be freed before a generator's `finally` closes it. So
        # the holder, which then holds NULL, must outlive the object that frees the engine.
        self._holder = ffi.new("up_engine **")
        free = partial(lib.up_engine_free_in)
        vars(free)["schema"] = settings.schema  # the engine's threads read it until they end
        self._owner = ffi.gc(self._holder, free)
        self._permits = permits
        self._is_suspended = False
        with permits.acquiring(self) if permits else nullcontext():
            self.backend = self._start(settings, pool)

    def _start(self, settings: Settings, pool: BufferPool) -> str:
        """Returns the back end that it runs on."""
        global _warned_of_fallback
        config = settings.native()
        backend = settings.backend
        if backend == "auto":
            chosen = os.environ.get("URINGPIPE_BACKEND") or "auto"
            backend = arguments.choice("URINGPIPE_BACKEND", chosen, *BACKENDS)
        if backend != "pread":
            config.use_ring = True
            if not (code := -lib.up_engine_new(config, pool.handle, self._holder)):
                return "io_uring"
            refuse_if_out_of_maps(code)
            self.fallback_reason = _REFUSALS.get(code, os.strerror(code))
            message = f"io_uring is unavailable ({errno.errorcode[code]}): {self.fallback_reason}."
            if backend == "io_uring":
                raise UringpipeError(f"{message} backend='pread' works without it.")
            if not _warned_of_fallback:
                _warned_of_fallback = True
                advice = "Reading with pread instead; URINGPIPE_BACKEND=pread silences this."
                warnings.warn(f"{message} {advice}", RuntimeWarning, stacklevel=2)
        config.use_ring = False
        if code := -lib.up_engine_new(config, pool.handle, self._holder):
            raise _no_threads(code)
        return "pread"

    def try_to_suspend(self) -> bool:
        """Give up every thread and descriptor, unless it is still reading ahead after a moment."""
        self._is_suspended = True  # already, for a consumer that asks meanwhile
        succeeded = bool(lib.up_engine_suspend(self._holder[0]))
        self._is_suspended = succeeded
        if succeeded and self._fetcher:
            self._fetcher.pause()
        return succeeded

    def _resume(self) -> None:
        assert self._permits is not None
        with self._permits.acquiring(self):
            if self._fetcher:
                self._fetcher.resume()
            if code := -lib.up_engine_resume(self._holder[0]):
                raise _no_threads(code)
            self._is_suspended = False

    def _routed(self, piece: Piece) -> Piece:
        if b"://" not in piece.paths or not isinstance(self._store, FsspecStore):
            return piece
        self._routes = self._routes or Routes(self._store.client())
        routed, fetches = self._routes.routed(piece)
        if fetches and self._fetcher is None:
            self._fetcher = Fetcher(self._holder[0], self._store, self._routes.client)
        return routed

    def _feed(self) -> None:
        try:
            piece = next((piece for piece in self._plan if len(piece.extents)), None)
            piece = piece and self._routed(piece)
        except Exception as error:
            # The records planned so far come first.
            self.plan_error = error
            piece = None
        if piece is None:
            lib.up_engine_feed(self._holder[0], ffi.NULL, 0, ffi.NULL, 0)
            return
        extents = ffi.from_buffer("up_extent[]", piece.extents)
        if not lib.up_engine_feed(
            self._holder[0], extents, len(extents), piece.paths, len(piece.paths)
        ):
            raise MemoryError

    def next(self) -> Batch | None:
        """The next batch, or None at the end. An error in the plan takes that end's place."""
        holder = new_holder()
        while True:
            status = lib.up_engine_poll(self._holder[0], holder)  # which keeps the GIL
            if status == lib.UP_NEXT_WAITING:
                if self._is_suspended:
                    self._resume()
                status = lib.up_engine_next(self._holder[0], holder)
            if status == lib.UP_NEXT_BATCH:
                if self._is_suspended and lib.up_engine_would_wait(self._holder[0]):
                    self._resume()  # now, so that it reads while the others have their turns
                elif self._permits:
                    self._permits.note_use(self)
                return Batch(holder)
            if status == lib.UP_NEXT_HUNGRY:
                self._feed()
            elif status == lib.UP_NEXT_END:
                if self.plan_error:
                    raise self.plan_error
                return None
            elif status == lib.UP_NEXT_NO_MEMORY:
                raise MemoryError("uringpipe ran out of memory while reading")
            elif status == lib.UP_NEXT_FORKED:
                raise RuntimeError("this iterator belongs to the process that started it")
            elif status == lib.UP_NEXT_STOPPED:
                raise RuntimeError("this iterator was closed")

    def stats(self) -> dict[str, Any]:
        stats = ffi.new("up_stats *")
        lib.up_engine_stats(self._holder[0], stats)
        tally = self._routes.client.tally if self._routes else Tally()
        return {
            **asdict(tally),
            "bytes_cached": tally.bytes_cached + stats.bytes_from_copies,
            "backend": "fsspec" if self._fetcher else self.backend,
            "fallback_reason": self.fallback_reason,
            "bytes_read": stats.bytes_read,
            "bytes_inflated": stats.bytes_inflated,
            "max_reads_in_flight": stats.max_reads_in_flight,
            "max_channel_bytes": stats.max_channel_bytes,
            "producer_wait_s": stats.producer_wait_ns / 1e9,
            "consumer_wait_s": stats.consumer_wait_ns / 1e9,
            "cpu_s": {
                "read": stats.read_ns / 1e9,
                "inflate": stats.inflate_ns / 1e9,
                "parse": stats.parse_ns / 1e9,
            },
        }

    def close(self) -> None:
        lib.up_engine_stop(self._holder[0])
        self._plan = iter(())
        if self._permits:
            self._permits.release(self)
        if self._fetcher:
            self._fetcher.join()
