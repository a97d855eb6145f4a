"""The cache is for its owner alone, and what else lies in its folder is left as it is."""

import os
import random
import stat

import pytest

import uringpipe as up

HASH = "0" * 32


@pytest.fixture
def fill(tmp_path, monkeypatch):
    """Leaves an index, entry points and a remote file's copy in the cache that it is given."""
    url, rng = f"memory://{tmp_path.name}/a.gz", random.Random(0)
    with up.RecordWriter(url, "gzip") as writer:
        writer.write(rng.randbytes(100_000))

    def fill(cache):
        monkeypatch.setenv("URINGPIPE_CACHE", str(cache))
        assert len(list(up.RecordPipe(url, shuffle=True, cache_bytes=1 << 20))) == 1

    before = os.umask(0)
    yield fill
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def open_to_others(folder):
    return {path for path in (folder, *folder.rglob("*")) if mode(path) & 0o077}


def open_up(folder):
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


def test_new_files_and_those_that_were_there(fill, tmp_path):
    fill(cache := tmp_path / "new/cache")
    assert {"inflating", "leases", "remote.v1"} <= set(os.listdir(cache))
    assert not open_to_others(cache)
    for name in (f"images/{HASH}/{HASH}.v1.points", f"remote.v1/0000/{HASH}.part"):
        (cache / name).parent.mkdir(parents=True)
        (cache / name).touch()
    open_up(cache)
    fill(cache)
    assert not open_to_others(cache)
    assert {mode(path) for path in cache.rglob("*")} == {0o600, 0o700}


def test_a_folder_that_is_shared_with_other_things(fill, tmp_path):
    fill(cache := tmp_path / "scratch")
    theirs = [cache / name for name in ("notes.txt", "images/cat.png", f"project/{HASH}.v1.index")]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    open_up(cache)
    fill(cache)
    assert open_to_others(cache) == {*theirs, *(path.parent for path in theirs)}


def test_an_empty_folder_for_all_users(fill, tmp_path):
    (cache := tmp_path / "tmp").mkdir()
    cache.chmod(0o1777)
    fill(cache)
    assert open_to_others(cache) == {cache} and mode(cache) == 0o1777


def test_what_a_link_leads_to_is_neither_changed_nor_written(fill, tmp_path):
    fill(cache := tmp_path / "cache")
    (other := tmp_path / "other").write_text("theirs")
    for path in (*cache.glob("*.lock"), *cache.glob("*.index"), *cache.glob("leases/*")):
        path.unlink()
        path.symlink_to(other)
    moved = (cache / "inflating").rename(tmp_path / "another disk")
    (cache / "inflating").symlink_to(moved)
    open_up(tmp_path)
    fill(cache)
    assert (mode(other), other.read_text()) == (0o644, "theirs")
    assert open_to_others(moved) == {moved}


def test_the_cache_itself_may_be_a_link(fill, tmp_path):
    (real := tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(real)
    fill(tmp_path / "link")
    assert os.listdir(real) and not open_to_others(real)
