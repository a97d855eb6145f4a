"""Shuffle windows set the order, so pipes can't share them. Their sum may come as a surprise."""

import warnings
from typing import Any

from uringpipe.machine.memory import usable_memory
from uringpipe.pipes.file_producer import FileProducer


def warn_of_large_windows(sources: list[Any]) -> None:
    """Warn the caller of `mix` or `zip_cycle`."""
    options = [source.options for source in sources if isinstance(source, FileProducer)]
    windows = [each.shuffle_bytes for each in options if each.shuffle is True]
    if windows and sum(windows) > (memory := usable_memory()) // 4:
        warnings.warn(
            f"The shuffle windows of these {len(windows):,} pipes may take "
            f"{sum(windows) / 2**30:,.1f} GiB together, which is over a quarter of the "
            f"{memory / 2**30:,.1f} GiB of memory here. Give each pipe a smaller shuffle_bytes, or "
            'shuffle="global", which needs no window.',
            stacklevel=3,
        )
