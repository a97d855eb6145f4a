"""Shows one record as it is stored."""

import base64
import math
from typing import Any

from uringpipe.cli.finding import StoredPipe
from uringpipe.cli.inspect.contents import tensor_header
from uringpipe.cli.output import Outcome, counted, table
from uringpipe.engine import sniff
from uringpipe.engine.framing import Framing
from uringpipe.engine.table import NOT_AN_EXAMPLE, FeatureList, parse_one
from uringpipe.errors import printable
from uringpipe.pipes.tar_pipe import TarPipe

_SHOWN_VALUES = 20
_SHOWN_BYTES = 200


def _as_json(value: Any) -> Any:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, int):
        return value
    return list(map(_as_json, value if isinstance(value, list) else value.tolist()))


def _shown_bytes(value: bytes) -> str:
    if image := sniff.image_format(value[:16]):
        return f"<{image} image, {counted(len(value), 'byte')}>"
    if header := tensor_header(value):
        return (
            f"<serialized tensor, {getattr(header.dtype, '__name__', header.dtype)} {header.shape}>"
        )
    whole = _as_json(value)
    shown = repr((whole if isinstance(whole, str) else value)[:_SHOWN_BYTES])
    return f"{shown}... <{len(value):,} bytes>" if len(value) > _SHOWN_BYTES else shown


def _shown(value: Any) -> str:
    if isinstance(value, bytes):
        return _shown_bytes(value)
    if isinstance(value, int | float):
        return f"{value:.7g}" if isinstance(value, float) else str(value)
    first = value[:_SHOWN_VALUES]
    parts = list(map(_shown, first if isinstance(first, list) else first.tolist()))
    if len(value) > _SHOWN_VALUES:
        parts.append("...")
    return f"[{', '.join(parts)}]"


def show_record(
    title: str, path: str, number: int, framing: Framing
) -> tuple[Outcome, dict[str, Any]]:
    """Record `number` of this one file. Also returns its features."""
    options: dict[str, Any] = {"records": slice(number, number + 1), "shard": False}
    (payload,) = StoredPipe(framing, path, **options)
    record = parse_one(payload, framing)
    if record is None and framing is Framing.TAR:
        list(TarPipe(path, **options))  # which says what is wrong with it
    lines = [f"{title} is record {number:,} of {printable(path)}: {counted(len(payload), 'byte')}"]
    report = {"path": path, "record_in_file": number, "bytes": len(payload), "values": None}
    if record is None:
        lines += ["", f"It has no keys to show: {NOT_AN_EXAMPLE}.", _shown_bytes(payload)]
        return Outcome({**report, "payload": _as_json(payload)}, lines), {}
    record = dict(sorted(record.items()))
    rows = [
        (
            printable(key),
            f"{len(value):,} steps" if isinstance(value, FeatureList) else f"{len(value):,}",
            _shown(value),
        )
        for key, value in record.items()
    ]
    report["values"] = {key: _as_json(value) for key, value in record.items()}
    return Outcome(report, [*lines, "", *table(("key", "length", "values"), rows, 3)]), record
