"""What this machine can do at best, for each workload."""

import subprocess
from functools import cache

import data


@cache
def _program() -> str:
    folder = data.BUILD / "limit"
    configure = [
        "cmake",
        "-S",
        str(data.BUILD.parent),
        "-B",
        str(folder),
        "-DCMAKE_BUILD_TYPE=Release",
    ]
    for command in (configure, ["cmake", "--build", str(folder), "--target", "limit"]):
        subprocess.run(command, check=True, capture_output=True)
    return str(folder / "limit")


def bare_loop(name: str, threads: int) -> float:
    """Records a second for pread, inflate and CRC alone, into a buffer that stays in cache."""
    command = [_program(), str(threads), *data.shards(name)]
    return data.records_in(name) / float(subprocess.check_output(command))
