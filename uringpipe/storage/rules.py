"""Which names in a directory, or among a glob's matches, are a pipe's data."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

_NOTES = (".json", ".txt", ".md", ".csv", ".pbtxt")
_INDEXES = (".crc", ".idx", ".index", ".tfindex")

# What Spark, Hadoop, Hive and Delta Lake leave beside their output: markers, and work folders.
_JOB_LEFTOVERS = re.compile(
    r"_(SUCCESS|FAILURE|temporary|logs|metadata|common_metadata|spark_metadata|delta_log|_magic"
    r"|(started|committed)_(vacuum)?\d+|(task_)?tmp\.[-\d].*|distcp_logs.*)|.*(_\$folder\$|\._COPYING_)",
    re.DOTALL,
)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or bool(_JOB_LEFTOVERS.fullmatch(name))


def _is_hidden_from_arrow(name: str) -> bool:
    return name.startswith((".", "_"))


def is_note(name: str) -> bool:
    """Whether this is a file that describes a data set, and holds none of it."""
    return name.startswith(("README", "LICENSE")) or name.endswith((*_NOTES, ".spec"))


def _is_data(name: str) -> bool:
    """Whether a directory or a glob should include this name among its shards."""
    return not (_is_hidden(name) or is_note(name) or name.endswith((*_INDEXES, ".tfidx")))


def _is_parquet_data(name: str) -> bool:
    return _is_data(name) and not _is_hidden_from_arrow(name)


def _is_tar_data(name: str) -> bool:
    """img2dataset leaves a Parquet file beside each shard, and open_clip reads a `__len__`."""
    return _is_data(name) and not name.endswith(".parquet") and name != "__len__"


def _is_main_file(sidecars: tuple[str, ...], name: str) -> bool:
    return not name.startswith(".") and not name.endswith(sidecars)


@dataclass(frozen=True)
class Rule:
    wants_file: Callable[[str], bool]
    hides_folder: Callable[[str], bool]
    recursive: bool  # whether a directory's subdirectories are entered
    has_shards: bool = True  # whether a file holds many records


TFRECORD = Rule(_is_data, _is_hidden, recursive=False)
TAR = Rule(_is_tar_data, _is_hidden, recursive=False)
PARQUET = Rule(_is_parquet_data, _is_hidden_from_arrow, recursive=True)


def loose_files(sidecars: tuple[str, ...] = ()) -> Rule:
    return Rule(partial(_is_main_file, sidecars), _is_hidden, recursive=True, has_shards=False)
