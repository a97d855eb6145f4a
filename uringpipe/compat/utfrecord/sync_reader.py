"""The readers that use pread."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from uringpipe.compat.utfrecord._reader import ParsedReader, Reader

__all__ = ["TfrecordReader", "TfrecordReaderParsed"]


class TfrecordReader(Reader):
    """Yields what torchdata's TFRecordLoader does, from a datapipe of paths."""

    def __init__(
        self,
        datapipe: Iterable[Any],
        spec: Mapping[str, Any] | None = None,
        channel_size: int = 1024,
        check_integrity: bool = True,
        length: int = -1,
    ) -> None:
        super().__init__(
            datapipe, spec, channel_size, length, backend="pread", check_integrity=check_integrity
        )


class TfrecordReaderParsed(ParsedReader):
    """Yields a dict in `keys` order: bytes as a list of uint8 tensors, numbers as 1-D tensors."""

    def __init__(
        self,
        datapipe: Iterable[Any],
        keys: Sequence[str],
        use_cycle: bool = False,
        channel_size: int = 1024,
        check_integrity: bool = True,
        length: int = -1,
    ) -> None:
        options: dict[str, Any] = {"backend": "pread", "check_integrity": check_integrity}
        super().__init__(datapipe, keys, use_cycle, channel_size, length, **options)
