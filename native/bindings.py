"""Writes the cffi glue for uringpipe.h. The build runs it: bindings.py HEADER OUTPUT."""

import re
import sys
from pathlib import Path

from cffi import FFI

# cffi gives up the GIL around every call, and beside a busy Python thread getting it back takes
# 5 ms. These calls are made for every batch, are brief, and wait for no thread that needs the GIL.
_BRIEF = (
    "up_engine_(poll|feed|would_wait)|up_batch_free_in|up_buffer_(new|data|release)"
    "|up_shared_(view_open|view_close|count|data|get_state|mark_sent|is_dropped)|up_fetches_take"
    "|up_renderer_submit|up_image_job_(results|times|free)|up_pixels_free|up_program_list"
)


def _keeping_the_gil(code: str) -> str:
    wrapper = rf"(\n_cffi_f_(?:{_BRIEF})\(.*?\n}}\n)"
    code, count = re.subn(
        wrapper,
        lambda found: re.sub(r"Py_(BEGIN|END)_ALLOW_THREADS", "", found[0]),
        code,
        flags=re.S,
    )
    if not count:
        print("warning: this cffi's code has another shape, so every call gives up the GIL")
    return code


def _declarations(header: Path) -> str:
    """The header with those of its own that it includes, and no other directive."""
    text = re.sub(
        r'#include "(.+)"',
        lambda found: _declarations(header.parent / found[1]),
        header.read_text(),
    )
    return re.sub(r"(?m)^#.*", "", text)


def main(header: str, output: str) -> None:
    ffi = FFI()
    ffi.cdef(_declarations(Path(header)))
    ffi.set_source("uringpipe.engine._native", '#include "uringpipe.h"')
    ffi.emit_c_code(output)
    Path(output).write_text(_keeping_the_gil(Path(output).read_text()))


if __name__ == "__main__":
    main(*sys.argv[1:])
