"""The cache of indexes is bounded: the oldest go first, and never one that a running job uses."""

import os
import subprocess
import sys
import time

import pytest
from data_sets import numbered

import uringpipe as up
from uringpipe.cache import eviction

RECORDS = 1100  # an index of a little over two blocks


@pytest.fixture
def index_one(tmp_path, cache, monkeypatch):
    """Indexes a new data set, and gives its pipe and its index's file, which is made old."""
    monkeypatch.setenv("URINGPIPE_INDEX_BYTES", "60000")

    def index(number):
        before = set(cache.rglob("*.joined"))
        pipe = up.RecordPipe(numbered(tmp_path / str(number), [RECORDS]))
        assert len(pipe) == RECORDS
        (entry,) = set(cache.rglob("*.joined")) - before
        os.utime(entry, (time.time() - 1000 + number,) * 2)
        return pipe, entry

    return index


def test_the_oldest_go_but_not_what_is_in_use_or_not_ours(index_one, cache):
    (cache / "notes.txt").write_bytes(bytes(99_000))
    os.utime(cache / "notes.txt", (0, 0))
    running, in_use = index_one(0)
    entries = [index_one(number)[1] for number in range(1, 12)]
    kept = [entry.exists() for entry in entries]
    assert kept == sorted(kept) and 0 < sum(kept) < 7
    assert in_use.exists() and (cache / "notes.txt").exists()
    del running
    index_one(12)
    assert not in_use.exists() and len(list(cache.glob("leases/*"))) == 2


def test_another_process_keeps_its_index_until_it_is_killed(index_one, tmp_path):
    entry = index_one(0)[1]
    code = "import sys, uringpipe as up; print(len(p := up.RecordPipe(sys.argv[1]))); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", code, tmp_path / "0"], **pipes) as job:
        assert int(job.stdout.readline()) == RECORDS
        os.utime(entry, (0, 0))
        for number in range(1, 9):
            index_one(number)
        assert entry.exists()
        job.kill()
    index_one(9)
    assert not entry.exists() and len(up.RecordPipe(tmp_path / "0")) == RECORDS


def test_a_bound_that_is_no_number_is_named(index_one, monkeypatch):
    monkeypatch.setenv("URINGPIPE_INDEX_BYTES", "2G")
    with pytest.raises(ValueError, match="URINGPIPE_INDEX_BYTES"):
        index_one(0)


def test_a_small_bound_costs_a_few_looks_at_each_file(tmp_path, monkeypatch):
    monkeypatch.setenv("URINGPIPE_INDEX_BYTES", "1000")
    looks, cost = [], eviction._disk_bytes
    monkeypatch.setattr(eviction, "_disk_bytes", lambda *file: looks.append(file) or cost(*file))
    assert len(up.RecordPipe(numbered(tmp_path, [1] * 200))) == 200
    assert 200 <= len(looks) < 5 * 200
