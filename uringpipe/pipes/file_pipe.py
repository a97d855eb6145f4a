"""The pipe of whole files."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch.utils.data import functional_datapipe
from typing_extensions import Unpack

from uringpipe.pipes.keywords import FileKeywords, lists_options
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.sources.files import LooseFiles


@functional_datapipe("read_files")
@lists_options(FileKeywords)
class FilePipe(ReadingPipe):
    """Yields `(path, data, *sidecar_data)` for each file; with a `batch_size`, a tuple of columns.

    `files` is a path, a directory, a glob, a list of these, or a datapipe of paths. Directories are
    read with their subdirectories, without hidden files and sidecars. `sidecars` are suffixes such
    as ".txt", each of which names a companion file by replacing the file's last suffix.
    """

    _UNUSED_OPTIONS = ("index", "compression", "check_integrity")

    def __init__(
        self, files: Any, *, sidecars: Sequence[str] = (), **options: Unpack[FileKeywords]
    ) -> None:
        suffixes = (sidecars,) if isinstance(sidecars, str) else tuple(sidecars)
        for suffix in suffixes:
            if not isinstance(suffix, str):
                raise TypeError(f"a sidecar must be a suffix such as '.txt', not {suffix!r}")
            if "." not in suffix or "/" in suffix or "\0" in suffix:
                raise ValueError(f"a sidecar must be a suffix such as '.txt', not {suffix!r}")
        super().__init__(partial(LooseFiles, sidecars=suffixes), files, options)
