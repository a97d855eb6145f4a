"""The compiled library, and the arrays that mirror its structs."""

from typing import Any

import numpy as np

try:
    from uringpipe.engine._native import ffi, lib
except ModuleNotFoundError as error:
    if error.name != "uringpipe.engine._native":
        raise
    raise ImportError(
        "This copy of uringpipe has no compiled engine. If you are in its source folder, run "
        "Python from another folder, or install it with `pip install -e .`"
    ) from error

__all__ = [
    "AFTER_RECORDS",
    "BETWEEN_DAMAGE",
    "CODECS",
    "COMPRESSIONS",
    "EXTENT",
    "GAP",
    "INFLATE_ENTRY",
    "MISCOUNTED",
    "PLAIN",
    "RECORD",
    "RECORD_OVERHEAD_BYTES",
    "UNCOUNTED",
    "WHOLE",
    "ffi",
    "implementations",
    "lib",
    "mirror",
]

# The container of a file that is one record.
WHOLE: int = lib.UP_CONTAINER_WHOLE

# Codecs: how a file is compressed, by the names of the `compression` option.
PLAIN: int = lib.UP_CODEC_NONE
CODECS: dict[str | None, int] = {
    "auto": lib.UP_CODEC_AUTO,
    None: PLAIN,
    "gzip": lib.UP_CODEC_GZIP,
    "zlib": lib.UP_CODEC_ZLIB,
}
COMPRESSIONS = {CODECS[name]: name for name in ("gzip", "zlib")}

# The fault of an extent that has more or fewer records than its plan expects.
MISCOUNTED: int = lib.UP_FAULT_INDEX
UNCOUNTED: int = lib.UP_FAULT_UNCOUNTED
BETWEEN_DAMAGE: int = lib.UP_FAULT_BETWEEN_DAMAGE
# Faults at the end of a compressed stream, which hide no record.
AFTER_RECORDS = (
    lib.UP_FAULT_STREAM_CHECKSUM,
    lib.UP_FAULT_STREAM_TRAILING,
    lib.UP_FAULT_CUT_TRAILER,
)

RECORD_OVERHEAD_BYTES: int = lib.UP_RECORD_OVERHEAD_BYTES


def mirror(struct: str) -> np.dtype[Any]:
    fields = dict(ffi.typeof(struct).fields)
    return np.dtype(
        {
            "names": list(fields),
            "formats": [f"i{ffi.sizeof(field.type)}" for field in fields.values()],
            "offsets": [field.offset for field in fields.values()],
            "itemsize": ffi.sizeof(struct),
        }
    )


EXTENT = mirror("up_extent")
GAP = mirror("up_gap")
INFLATE_ENTRY = mirror("up_inflate_entry")
RECORD = mirror("up_record")


def implementations() -> dict[str, str]:
    """The code that this build runs on this CPU."""
    return {
        "crc": ffi.string(lib.up_crc32c_name()).decode(),
        "varints": ffi.string(lib.up_varints_name()).decode(),
        "inflate": ffi.string(lib.up_inflate_name()).decode(),
        "jpeg": "libjpeg-turbo" if lib.up_jpeg_available() else "pillow",
        "huffman": ffi.string(lib.up_huffman_name()).decode()
        if lib.up_jpeg_can_interleave()
        else "none",
        "resampling": ffi.string(lib.up_resampler_name()).decode(),
    }
