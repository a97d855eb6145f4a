"""A pattern means the same in a path and in a URL, and mostly what it means to `glob`."""

import glob
import os
import random
from contextlib import suppress

import fsspec
import pytest

import uringpipe as up

NAMES = ["a", "a-1", "a.b", "c1", "b", ".h", "x.rec", "é", "a b"]
PARTS = [*NAMES, "*", "*", "**", "a*", "?", "[ab]", ".*", "*.rec", "a**"]


@pytest.fixture
def put(tmp_path):
    """Makes empty files in a folder and in memory, and gives the two roots."""
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"

    def make(*names):
        for name in names:
            with suppress(OSError):  # a file may stand where a folder would
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                open(tmp_path / name, "x").close()
                memory.pipe(f"{url}/{name}", b"")
        return str(tmp_path), url

    yield make
    memory.rm(url, recursive=True)


def found(root, pattern):
    with suppress(FileNotFoundError, NotADirectoryError):
        return [path.removeprefix(f"{root}/") for path, _ in up.FilePipe(f"{root}/{pattern}")]
    return []


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("c[1]/*.rec", ["c[1]/x.rec"]),
        ("c[1]", ["c[1]/x.rec"]),
        ("[c]1/*.rec", ["c1/x.rec"]),
        ("a*/", ["a-1/x.rec", "a/x.rec"]),
        ("a*", ["a/x.rec", "a-1/x.rec"]),
        ("a**/x.rec", ["a-1/x.rec", "a/x.rec"]),
        ("d/*z", ["d/*z"]),
        ("d/*z*", ["d/*z", "d/yz"]),
        ("e{1,2}/*", ["e{1,2}/f@2"]),
        ("e*/f@2", []),
        ("d/f@2", ["d/f@2"]),
    ],
)
def test_names_that_look_like_patterns(put, pattern, expected):
    folders = [f"{name}/x.rec" for name in ("a", "a-1", "c[1]", "c1")]
    for root in put(*folders, "d/*z", "d/yz", "d/f@2", "e{1,2}/f@2"):
        assert found(root, pattern) == expected


@pytest.mark.parametrize("seed", range(4))
def test_random_patterns(put, seed):
    rng, compared = random.Random(seed), 0
    folder, url = put(*("/".join(rng.choices(NAMES, k=rng.randint(1, 4))) for _ in range(80)))
    for _ in range(60):
        pattern = "/".join(rng.choices(PARTS, k=rng.randint(1, 3))) + rng.choice(["", "", "/"])
        local = found(folder, pattern)
        assert local == found(url, pattern), pattern
        matches = sorted(glob.glob(f"{folder}/{pattern}", recursive=True))
        if "**" in pattern and "." not in pattern:  # then no folder is entered, or file left out
            assert [f"{folder}/{name}" for name in local] == list(filter(os.path.isfile, matches))
            compared += bool(local)
    assert compared
