"""What this machine can do at best, for each workload."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice

import data
import numpy as np

import uringpipe as up
from uringpipe.distributed.cores import usable_cores
from uringpipe.engine import jpeg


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


def entropy_decoding() -> float:
    """Whole JPEGs a second at an eighth of their size, which leaves little but Huffman decoding."""
    pipe = up.ExamplePipe(data.shards("images"), {"image": up.FixedLenFeature((), bytes)})
    images = [memoryview(record["image"]) for record in islice(pipe, 512)]

    def decode(image: memoryview) -> None:
        jpeg.decode_region(image, 8, (0, 0, 47, 63), np.empty((47, 63, 3), np.uint8))

    start = time.perf_counter()
    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(decode, images))
    return len(images) / (time.perf_counter() - start)
