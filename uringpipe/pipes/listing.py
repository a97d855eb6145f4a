"""The files of a pipe, as they were listed when it was made."""

import os
import warnings
from collections.abc import Iterable
from contextlib import suppress

from uringpipe.columns import Ints
from uringpipe.errors import printable
from uringpipe.plan.files import Expand, PathList, Snapshot, is_url, siblings
from uringpipe.plan.shard_names import find_gaps


def list_files(names: list[str], expand: Expand) -> tuple[PathList, PathList | None]:
    """The files, and the names that they were listed from unless those are the same."""
    paths = [path for name in names for path in expand(name)]
    return PathList(paths), None if paths == names else PathList(names)


def list_again(names: PathList, expand: Expand) -> PathList | None:
    """What the names stand for under another rule, from the folder that they were given in."""
    prefix, paths = os.path.join(names.folder, ""), []
    for name in names.all():
        relative = not (is_url(name) or os.path.isabs(os.path.expanduser(name)))
        with suppress(OSError, ValueError):
            found = expand(prefix * relative + name)
            paths += [path.removeprefix(prefix * relative) for path in found]
    return PathList(paths, names.folder) if paths else None


def gaps_in(paths: PathList, names: PathList | None) -> list[str]:
    """The sets of shards that are incomplete or mixed. One file that is named alone is neither."""
    if names is None and len(paths) == 1:
        return []
    chosen = paths.all()
    return find_gaps(chosen, lambda path: chosen if is_url(path) else siblings(path))


def warn_of_gaps(gaps: Iterable[str]) -> None:
    if text := "; ".join(gaps):
        warnings.warn(f"These files aren't one whole data set: {text}.", stacklevel=5)


def describe_shrinking(before: Ints, now: Snapshot) -> str | None:
    (shrunk,) = (now.sizes < before).nonzero()
    if not len(shrunk):
        return None
    file = shrunk[0]
    return (
        f"{printable(now.paths[file])} has shrunk from {before[file]:,} to "
        f"{now.sizes[file]:,} bytes"
        + f", and {len(shrunk) - 1:,} more files have shrunk too" * (len(shrunk) > 1)
        + ". Epochs may hold fewer records from now on."
    )
