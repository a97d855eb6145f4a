"""`--pipe MODULE:NAME`: finds the user's own pipe, and probes it."""

import argparse
import math
import os
import pkgutil
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Any

from uringpipe.cli.output import Outcome
from uringpipe.probing.report import SECONDS, checked_pipes, examine


def module_and_name(text: str) -> str:
    module, _, name = text.partition(":")
    if module.endswith(".py") or not all(map(str.isidentifier, f"{module}.{name}".split("."))):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not MODULE:NAME, such as train:make_pipe for make_pipe in train.py"
        )
    return text


def _found(path: str) -> Any:
    module, _, name = path.partition(":")
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    found = pkgutil.resolve_name(f"{module}:")
    for part in name.split("."):
        if not hasattr(found, part):
            raise ValueError(f"the module {module} has no {name}")
        found = getattr(found, part)
    return found() if callable(found) else found


def run(arguments: argparse.Namespace) -> Outcome:
    seconds = SECONDS if arguments.seconds == math.inf else arguments.seconds
    with redirect_stdout(sys.stderr):  # the user's code may print
        subject = _found(arguments.pipe)
        try:
            checked_pipes(subject)
        except TypeError as error:
            raise ValueError(f"{arguments.pipe}: {error}") from None
        report = asdict(examine(subject, seconds))
    lines = report.pop("lines")
    return Outcome(report, lines)
