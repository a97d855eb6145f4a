"""Fills a folder with shards so that no reader can take a part of them for the whole.

The files are written in a hidden folder. A new output folder then appears by one rename. One that
exists can't be replaced, as it may be a mount point or someone's working directory, so the files
move into it one by one. Until the last move a placeholder stands in for the first shard. It is no
TFRecord file, so readers fail on it, and it lists the files that a rerun may remove.

At a URL it goes the same way, from the temporary folder.
"""

import fcntl
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from uringpipe.cli.output import progress
from uringpipe.errors import printable
from uringpipe.storage.output import written
from uringpipe.storage.paths import name_in_folder, path_in
from uringpipe.storage.remote import FsspecStore

_WORKPLACE = ".uringpipe-pack"
_PLACEHOLDER = b"`uringpipe pack` was interrupted while it moved these files here. Run it again.\n"


def _half_moved(out: Path) -> list[str]:
    """The files that an unfinished move may have put here, with the placeholder last."""
    for path in out.glob("data-00000-of-*"):
        with suppress(OSError), path.open("rb") as file:
            if file.read(len(_PLACEHOLDER)) == _PLACEHOLDER:
                listed = set(os.fsdecode(file.read()).splitlines())
                return [*(name for name in os.listdir(out) if name in listed), path.name]
    return []


def _take_back(out: Path) -> None:
    for name in _half_moved(out):
        (out / name).unlink()


def check_empty(out: Path) -> None:
    """What an interrupted run left doesn't count, nor what a new file system comes with."""
    if out.exists() and set(os.listdir(out)) - {_WORKPLACE, "lost+found", *_half_moved(out)}:
        raise ValueError(f"{out} is not empty, and packing overwrites nothing: name another folder")


@contextmanager
def _claimed(workplace: Path, out: Path) -> Iterator[None]:
    """The lock tells a run that is under way from one that was killed."""
    workplace.mkdir(parents=True, exist_ok=True)
    with (workplace / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"another `uringpipe pack` is writing {out}") from None
        except OSError:
            pass  # some network file systems have no locks
        try:
            yield
        finally:
            shutil.rmtree(workplace, ignore_errors=True)
    # NFS keeps a folder for as long as a file in it is open.
    with suppress(OSError):
        workplace.rmdir()


def _move_in(draft: Path, out: Path, first_shard: str) -> None:
    rest = sorted(set(os.listdir(draft)) - {first_shard})
    placeholder = draft.with_name("placeholder")
    placeholder.write_bytes(_PLACEHOLDER + os.fsencode("\n".join(rest)))
    try:
        os.replace(placeholder, out / first_shard)
        for name in (*rest, first_shard):
            os.replace(draft / name, out / name)
    except BaseException:
        _take_back(out)
        raise


@contextmanager
def staged(out: Path, first_shard: str) -> Iterator[Path]:
    """Gives a folder to write in. Its files go to `out` if the block ends without an exception."""
    out = out.resolve()
    existed = out.exists()
    beside = out.parent / f"{_WORKPLACE}-{zlib.crc32(os.fsencode(out.name)):08x}"
    workplace = out / _WORKPLACE if existed else beside
    with _claimed(workplace, out):
        check_empty(out)
        _take_back(out)
        draft = workplace / "files"
        with suppress(FileNotFoundError):
            shutil.rmtree(draft)
        draft.mkdir()
        yield draft
        check_empty(out)
        if out.exists():
            _move_in(draft, out, first_shard)
        else:
            os.replace(draft, out)


def check_empty_at(store: FsspecStore, url: str) -> set[str]:
    """Returns the names that an interrupted run left, which must all be written over."""
    there = {name_in_folder(path.rstrip("/")): path for path in store.in_folder(url)}
    left = set()
    for name in there:
        if name.startswith("data-00000-of-"):
            text = store.read(there[name], 0, 1 << 24)
            if text.startswith(_PLACEHOLDER):
                left = {name, *os.fsdecode(text[len(_PLACEHOLDER) :]).splitlines()}
    if set(there) - left:
        raise ValueError(
            f"{printable(url)} is not empty, and packing overwrites nothing: name another folder"
        )
    return set(there)


@contextmanager
def staged_at(store: FsspecStore, url: str, first_shard: str) -> Iterator[Path]:
    """As `staged`, for a URL."""
    with tempfile.TemporaryDirectory(prefix="uringpipe-") as draft:
        yield Path(draft)
        rest = sorted(set(os.listdir(draft)) - {first_shard})
        if stray := check_empty_at(store, url) - {first_shard, *rest}:
            raise ValueError(
                f"{printable(url)} holds {min(stray)} from an interrupted run with other "
                "arguments: empty that folder, or name another"
            )
        with written(store, path_in(url, first_shard)) as placeholder:
            placeholder.write(_PLACEHOLDER + os.fsencode("\n".join(rest)))
        with progress("Uploading", len(rest) + 1, " files") as bar:
            for name in (*rest, first_shard):
                store.upload(os.path.join(draft, name), path_in(url, name))
                bar.update()
