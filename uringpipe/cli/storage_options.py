"""The flag with which every command reaches URLs."""

import argparse
import json
from contextlib import suppress
from typing import Any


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
