"""The readers of `utfrecord`: change that word in an import to `uringpipe.compat.utfrecord`."""

from uringpipe.compat.utfrecord import async_reader, sync_reader

__all__ = ["async_reader", "sync_reader"]
