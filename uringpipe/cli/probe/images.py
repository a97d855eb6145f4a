"""Says which way the probe's images were decoded, and what would be faster."""

import shlex
from collections.abc import Mapping, Sequence

from uringpipe.engine import jpeg
from uringpipe.errors import printable

_WORDS = {
    "entry points": "by uringpipe's decoder with entry points",
    "own decoder": "by uringpipe's decoder",
    "libjpeg": "by libjpeg-turbo alone",
}


def decoding_lines(counts: Mapping[str, int], files: Sequence[str], key: str) -> list[str]:
    """`counts` are of the JPEGs decoded in each way. `files` is empty for the generated sample."""
    if not (total := sum(counts.values())):
        cause = "they are no JPEGs" if jpeg.AVAILABLE else "this build has no libjpeg-turbo"
        return [f"The images were not decoded by libjpeg-turbo, as {cause}."]
    shares = [
        f"{counts[way] / total:.0%} {words}" for way, words in _WORDS.items() if counts.get(way)
    ]
    lines = [f"JPEGs were decoded {', and '.join(shares)}."]
    if not jpeg.INTERLEAVES:
        lines.append("A build that finds libjpeg-turbo's jpegint.h decodes them faster.")
    elif files and counts.get("own decoder") and not counts.get("entry points"):
        command = printable(shlex.join(["uringpipe", "index", *files, "--images", key]))
        lines.append(f"Crops decode faster with entry points: {command}")
    return lines
