"""Writes TFRecord files."""

import os
import weakref
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any, BinaryIO

from uringpipe import arguments
from uringpipe.columns import BytesColumn
from uringpipe.engine.encode import frame_columns, frame_example, frame_payload
from uringpipe.errors import printable
from uringpipe.storage.output import draft_for, open_draft, publish
from uringpipe.storage.paths import is_url
from uringpipe.storage.remote import FsspecStore, checked_options

__all__ = ["RecordWriter"]

_BUFFER_BYTES = 1 << 19
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}


def _discard(file: BinaryIO, temporary: str, pid: int) -> None:
    if os.getpid() == pid:
        with suppress(OSError):
            file.close()
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def _frame(record: Any, feature_lists: Any = None) -> bytearray:
    if feature_lists is not None and not isinstance(feature_lists, Mapping):
        raise TypeError(f"feature_lists must be a dict, not {type(feature_lists).__name__}")
    if isinstance(record, Mapping):
        return frame_example(record, feature_lists)
    if feature_lists is not None:
        raise TypeError(
            "with feature_lists, the record is the context and must be a dict ({} for none), "
            f"not {type(record).__name__}"
        )
    if not isinstance(record, bytes | bytearray | memoryview):
        raise TypeError(f"a record must be bytes or a dict, not {type(record).__name__}")
    return frame_payload(record)


class RecordWriter:
    """Writes one file, which appears under its name only once it is complete.

    Leaving the `with` block by an exception, or never closing the writer, leaves nothing behind.
    `compression` is None, "gzip" or "zlib". `path` may be a URL, opened with `storage_options`:
    the file is then written in the temporary folder, and uploaded when it is closed.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        compression: str | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        name = arguments.compression(compression)
        self._compressor = zlib.compressobj(6, wbits=_WINDOW_BITS[name]) if name else None
        self._store = FsspecStore(checked_options(storage_options))
        self._path = given = os.fsdecode(path)
        if is_url(given):
            self._store.require_driver(given)
        else:
            self._path = os.path.realpath(os.path.expanduser(given))
            if os.path.exists(self._path) and not os.path.isfile(self._path):
                raise ValueError(f"{given!r} exists and is not a regular file")
        self._temporary = draft_for(self._path)
        # What an error in writing names: for a URL, it is the temporary folder that is at fault.
        self._written = self._temporary if is_url(given) else self._path
        try:
            # Unbuffered, so that a forked child has nothing to flush into it.
            self._file = open_draft(self._temporary, self._path, buffering=0)
        except OSError as error:
            name = self._temporary if is_url(given) else given
            raise OSError(error.errno, error.strerror, name) from None
        self._pending = bytearray()
        self._published = False
        self._discard = weakref.finalize(self, _discard, self._file, self._temporary, os.getpid())

    def write(
        self,
        record: bytes | bytearray | memoryview | Mapping[str, Any],
        feature_lists: Mapping[str, Any] | None = None,
    ) -> None:
        """Add a payload, or a dict as a tf.Example.

        With `feature_lists`, which maps each key to its steps, the dict is the context of a
        tf.SequenceExample.
        """
        self._append([_frame(record, feature_lists)])

    def write_batch(self, columns: Mapping[str, Any] | BytesColumn | Sequence[Any]) -> None:
        """Add a record for each row of a batch, with the bytes that `write` gives for that row.

        The batch is a dict of tensors, arrays, Raggeds, BytesColumns and lists, or it lists whole
        records. If a row is refused, none is written.
        """
        if isinstance(columns, Mapping):
            self._append(frame_columns(columns))
        elif isinstance(columns, BytesColumn | list):
            self._append(list(map(_frame, columns)))
        else:
            given = type(columns).__name__
            raise TypeError(f"a batch must be a dict of columns or a list of records, not {given}")

    def _append(self, pieces: Iterable[bytearray | memoryview]) -> None:
        if not self._discard.alive:
            raise ValueError("this RecordWriter is closed")
        try:
            for frames in pieces:
                data = self._compressor.compress(frames) if self._compressor else frames
                if len(self._pending) + len(data) < _BUFFER_BYTES:
                    self._pending += data
                else:
                    self._flush()
                    self._write_out(data)
        except BaseException:
            self._discard()
            raise

    def _flush(self) -> None:
        self._write_out(self._pending)
        self._pending = bytearray()

    def _write_out(self, data: bytes | bytearray | memoryview) -> None:
        left = memoryview(data)
        while left:
            try:
                left = left[self._file.write(left) :]
            except OSError as error:
                raise OSError(error.errno, error.strerror, self._written) from None

    def close(self) -> None:
        """Finish the file and give it its name."""
        if self._published:
            return
        if not self._discard.alive:
            raise ValueError(
                f"'{printable(self._path)}' was not written, because of an earlier error"
            )
        try:
            if self._compressor:
                self._pending += self._compressor.flush()
            self._flush()
            os.fsync(self._file)
            self._file.close()
            publish(self._store, self._temporary, self._path)
            self._published = True
        finally:
            self._discard()

    def __enter__(self) -> "RecordWriter":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            self.close()
        else:
            self._discard()
