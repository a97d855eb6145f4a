"""The flag with which every command reaches URLs, and their credentials in its output."""

import argparse
import json
import re
from contextlib import suppress
from typing import Any

from uringpipe.storage.paths import is_url


def _parsed(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(options := json.loads(text), dict):
            return options
    # argparse would repeat the text after any other kind of error, and it may hold a key.
    raise argparse.ArgumentTypeError("""it must be a JSON object, such as '{"anon": true}'""")


def add_storage_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--storage-options", type=_parsed, metavar="JSON", help="for the fsspec driver of URLs"
    )


def hide_credentials(output: str, arguments: argparse.Namespace) -> str:
    """The logins and queries of the URLs that were given. Those in the data stay as they are."""
    given = [
        v
        for value in vars(arguments).values()
        for v in (value if isinstance(value, list) else [value])
    ]
    hidden: dict[str, str] = {}
    for url in (value for value in given if isinstance(value, str) and is_url(value)):
        hidden |= dict.fromkeys(
            re.findall(r"://[^/@]*:[^/]*@|(?:(?<=http)|(?<=https))://[^/]*@", url), "://***@"
        )
        hidden |= dict.fromkeys(re.findall(r"https?://[^?]*(\?.+)", url), "?***")
    for secret in sorted(hidden, key=len, reverse=True):
        for spelt in (secret, json.dumps(secret)[1:-1]):
            output = output.replace(spelt, hidden[secret])
    return output
