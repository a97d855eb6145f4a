"""Takes URLs apart, so that a name can be added to one that ends with a query or a chain."""

import re
from typing import NamedTuple
from urllib.parse import unquote

# The parameters with which S3, GCS, CloudFront and Azure sign a URL. They differ each time that one
# object's URL is made.
_SIGNATURE = re.compile(
    r"(x-amz-.*|x-goog-.*|signature|expires|awsaccesskeyid|googleaccessid|key-pair-id|policy"
    r"|(access_)?token|sig|s[eiprstv]|spr|srt|sk(oid|tid|[etsv]))=.*",
    re.IGNORECASE,
)


class Url(NamedTuple):
    before: str  # as "simplecache::"
    main: str  # the part that names the file
    after: str  # a query of HTTP, or where an archive gets its bytes: "::s3://bucket/a.zip"

    @classmethod
    def of(cls, url: str) -> "Url":
        if "::" not in url and "?" not in url:
            return cls("", url, "")
        parts = re.fullmatch(r"((?:[\w+.-]+::)*)(https?://[^?]*|.*?)(\?.*|::.*|)", url, re.DOTALL)
        assert parts is not None
        before, main, after = parts.groups()
        if after.startswith("?") and not main.startswith(("http://", "https://")):
            more, separator, chain = after.partition("::")  # there, "?" is a wildcard
            return cls(before, main + more, separator + chain)
        return cls(before, main, after)

    def __str__(self) -> str:
        return "".join(self)

    @property
    def protocol(self) -> str:
        return self.main.partition("://")[0]

    @property
    def is_http(self) -> bool:
        return self.protocol in ("http", "https")

    @property
    def server(self) -> str:
        """URLs that agree in this are served by one driver."""
        host = "" if self.after.startswith("::") else self.main.partition("://")[2].split("/")[0]
        return f"{self.before}{self.protocol}://{host}" + self.after * self.after.startswith("::")

    def at(self, main: str) -> str:
        return self.before + main + self.after


def join(folder: str, name: str) -> str:
    url = Url.of(folder)
    return url.at(url.main + "/" * (not url.main.endswith("/")) + name)


def split(path: str) -> tuple[str, str]:
    """A URL's folder, and its name in that. The folder of a bucket or a host is `protocol://`."""
    url = Url.of(path)
    folder, _, name = url.main.rpartition("/")
    return url.at(folder + "/" * folder.endswith("/")), name


def plain_name(path: str) -> str:
    """The part of a URL that names the file, without a login, and spelt as a local name is."""
    url = Url.of(path)
    if not url.is_http:
        return url.main
    return unquote(re.sub(r"://[^/]*@", "://", url.main, count=1), errors="surrogateescape")


def lasting_name(path: str) -> str:
    """The whole URL, but for what changes with an HTTP URL's credentials."""
    if not path.startswith(("http://", "https://")):
        return path
    query = Url.of(path).after[1:]
    kept = [part for part in query.split("&") if part and not _SIGNATURE.fullmatch(part)]
    return plain_name(path) + "?" * bool(kept) + "&".join(kept)
