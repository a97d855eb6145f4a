"""The exceptions, and the wording that their messages share.

Each takes a single message, as a DataLoader rebuilds a worker's exception from that alone.
"""

import importlib
import re
from types import ModuleType

__all__ = ["CorruptRecordError", "ParseError", "UringpipeError"]

CHANGED = "the file was changed, replaced or truncated while it was being read"

_LOGIN = re.compile(r"(?:(?<=://)[^/\s@:]*:|(?<=http://)|(?<=https://))[^/\s]*@")
_QUERY = re.compile(r"""(https?://[^\s?"]{0,4096}\?)[^\s"]*?(?=[':,.)]{0,3}(?:[\s"]|$))""")


class UringpipeError(Exception):
    """The base of this package's own errors."""


class CorruptRecordError(UringpipeError):
    """A file's framing, checksums or compression are broken."""


class ParseError(UringpipeError):
    """A sound record doesn't hold what was asked of it."""


def without_credentials(text: str) -> str:
    """With the login and the query of each URL hidden."""
    return _QUERY.sub(r"\1***", _LOGIN.sub("***@", text)) if "://" in text else text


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
