"""The `uringpipe` command."""

import argparse
import json
import os
import sys
import warnings
from collections.abc import Sequence

from uringpipe.cli import index, inspect, pack, probe, reshard, verify
from uringpipe.cli.output import BAD_DATA, BAD_USAGE
from uringpipe.cli.storage_options import add_storage_options, hide_credentials
from uringpipe.errors import (
    CorruptRecordError,
    ParseError,
    UringpipeError,
    printable,
)
from uringpipe.storage.remote import default_options
from uringpipe.version import __version__

_COMMANDS = {
    "probe": probe,
    "inspect": inspect,
    "verify": verify,
    "index": index,
    "pack": pack,
    "reshard": reshard,
}
_USAGE_ERRORS = (UringpipeError, ValueError, OSError, ModuleNotFoundError)
_INTERRUPTED = 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="uringpipe",
        description="What is in my TFRecord files or tar shards, and why are they slow?",
        epilog="Exit status: 0 fine, 1 bad data, 2 bad usage.",
    )
    parser.add_argument("--version", action="version", version=f"uringpipe {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        about = module.__doc__ or ""
        command = commands.add_parser(
            name, help=about.partition("\n")[0], description=about, epilog=parser.epilog
        )
        module.add_arguments(command)
        add_storage_options(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{os.fsdecode(error.filename)}: {error.strerror}"
    text = str(error).strip()
    # A DataLoader puts the worker's traceback before the message.
    from_worker = text.startswith("Caught ") and "Traceback" in text
    return text.rpartition("\n")[2].partition(": ")[2] if from_worker else text


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"uringpipe: warning: {printable(str(message))}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings(), default_options(arguments.storage_options):
            warnings.showwarning = _show_warning
            outcome = _COMMANDS[arguments.command].run(arguments)
        text = json.dumps(outcome.report, indent=2) if arguments.json else "\n".join(outcome.lines)
        text = hide_credentials(text, arguments)
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
        return int(outcome.status)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except _USAGE_ERRORS as error:
        print(f"uringpipe: error: {printable(_message(error))}", file=sys.stderr)
        return BAD_DATA if isinstance(error, CorruptRecordError | ParseError) else BAD_USAGE
