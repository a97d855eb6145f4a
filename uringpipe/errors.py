"""The exceptions, and the wording that their messages share.

Each takes a single message, as a DataLoader rebuilds a worker's exception from that alone.
"""

import importlib
import re
from types import ModuleType

__all__ = ["CorruptRecordError", "ParseError", "UringpipeError"]

CHANGED = "the file was changed, replaced or truncated while it was being read"

_LOGIN = re.compile(r"(?i)(?:(?<=://)[^/\s@:]*:|(?<=http://)|(?<=https://))[^/\s]*@")
_END = r"""(?=[':,.)]{0,3}(?:[\s"]|$))"""
_QUERY = re.compile(rf"""(?i)(https?://[^?"\n]{{0,4096}}\?)[^\s"]+?{_END}""")
# For a query that follows a bare name, or a URL of another protocol.
_SIGNATURE = re.compile(
    rf"""(?i)([?&][\w-]*(?:sig|signature|token|credential)=)[^\s"&]+?(?:(?=&)|{_END})"""
)


def without_credentials(text: str) -> str:
    """With the login and the query of each URL hidden."""
    if "://" in text:
        text = _QUERY.sub(r"\1***", _LOGIN.sub("***@", text))
    return _SIGNATURE.sub(r"\1***", text) if "=" in text else text


class UringpipeError(Exception):
    """The base of this package's own errors."""

    def __init__(self, *message: object) -> None:
        super().__init__(*(without_credentials(m) if isinstance(m, str) else m for m in message))


class CorruptRecordError(UringpipeError):
    """A file's framing, checksums or compression are broken."""


class WrongFormatError(CorruptRecordError):
    """The file is of another kind than the pipe reads."""


class ParseError(UringpipeError):
    """A sound record doesn't hold what was asked of it."""


def printable(text: str) -> str:
    """Escape what a terminal would act on, in text that came from a user's files."""
    text = without_credentials(text)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module}, which comes with uringpipe's {extra!r} extra: "
            f"install uringpipe[{extra}].",
            name=module,
        ) from error
