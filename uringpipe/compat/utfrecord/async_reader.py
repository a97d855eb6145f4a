"""The reader that uses io_uring, or pread with a warning where the kernel refuses that."""

from collections.abc import Iterable, Sequence
from typing import Any

from uringpipe.compat.utfrecord._reader import ParsedReader

__all__ = ["IoUringTfrecordReaderParsed"]


class IoUringTfrecordReaderParsed(ParsedReader):
    """Yields a dict in `keys` order: bytes as a list of uint8 tensors, numbers as 1-D tensors."""

    def __init__(
        self,
        datapipe: Iterable[Any],
        keys: Sequence[str],
        use_cycle: bool = False,
        queue_depth: int = 16,
        channel_size: int = 1024,
        check_integrity: bool = True,
        length: int = -1,
    ) -> None:
        options: dict[str, Any] = {"queue_depth": queue_depth, "check_integrity": check_integrity}
        super().__init__(datapipe, keys, use_cycle, channel_size, length, **options)
