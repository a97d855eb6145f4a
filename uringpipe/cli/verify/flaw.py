"""One line of what `verify` reports."""

from dataclasses import dataclass

from uringpipe.errors import printable


@dataclass(frozen=True, kw_only=True)
class Flaw:
    """Its fields are the entries of a fault in the JSON."""

    file: str | None = None
    offset: int | None = None
    record: int | None = None
    message: str
    bytes_lost: int = 0

    def __str__(self) -> str:
        loss = f" ({self.bytes_lost:,} bytes)" if self.bytes_lost else ""
        return printable(self.message) + loss
