"""Takes URLs apart, so that a name can be added to one that ends with a query or a chain."""

import re
from typing import NamedTuple
from urllib.parse import unquote

# The ways in which S3, GCS, CloudFront and Azure sign the URL of the object that its path names:
# the words by which each is known, and all the words that change when a URL is signed anew.
_VERSION_4 = "algorithm|credential|date|expires|security-token|signature|signedheaders"
_SIGNATURES = (
    ({"x-amz-signature", "x-amz-credential"}, f"x-amz-({_VERSION_4})"),
    ({"x-goog-signature", "x-goog-credential"}, f"x-goog-({_VERSION_4})"),
    ({"signature", "awsaccesskeyid"}, "signature|awsaccesskeyid|expires|x-amz-security-token"),
    ({"signature", "googleaccessid"}, "signature|googleaccessid|expires"),
    ({"signature", "key-pair-id"}, "signature|key-pair-id|expires|policy"),
    ({"sig", "sv"}, "sig|s[eiprstv]|sip|spr|srt|sk(oid|tid|[etsv])"),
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
    def is_on_disk(self) -> bool:
        return self.protocol in ("file", "local")

    @property
    def server(self) -> str:
        """URLs that agree in this are served by one driver."""
        if self.after.startswith("::"):
            return f"{self.before}{self.protocol}://{self.after}"
        host = self.main.partition("://")[2].split("/")[0]
        return f"{self.before}{self.protocol}://{host}"

    def at(self, main: str) -> str:
        return self.before + main + self.after


def join(folder: str, name: str) -> str:
    url = Url.of(folder)
    return url.at(f"{url.main.removesuffix('/')}/{name}")


def split(path: str) -> tuple[str, str]:
    """A URL's folder, and its name in that. The folder of a bucket or a host is `protocol://`."""
    url = Url.of(path)
    folder, _, name = url.main.rpartition("/")
    return url.at(f"{folder}/" if folder.endswith("/") else folder), name


def plain_name(path: str) -> str:
    """The part of a URL that names the file, without a login, and spelt as a local name is."""
    url = Url.of(path)
    if not url.is_http:
        return url.main
    return unquote(re.sub(r"://[^/]*@", "://", url.main, count=1), errors="surrogateescape")


def with_query(name: str, parts: list[str]) -> str:
    return f"{name}?{'&'.join(parts)}" if parts else name


def lasting_name(path: str) -> str:
    """The whole URL, less a password and a signature. No two files have the same.

    Any other word of a query, even `token`, may be what chooses the file, and so may a user's name.
    """
    if not path.startswith(("http://", "https://")):
        return path
    url = Url.of(path)
    parts = [(part.partition("=")[0].lower(), part) for part in url.after[1:].split("&") if part]
    words = {word for word, _ in parts}
    changing = next((pattern for marks, pattern in _SIGNATURES if marks <= words), None)
    kept = [part for word, part in parts if not (changing and re.fullmatch(changing, word))]
    return with_query(re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", url.main, count=1), kept)
