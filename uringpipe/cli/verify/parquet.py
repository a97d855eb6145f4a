"""Decodes every page of Parquet files, which checks the checksums of those that have one."""

from uringpipe.cli.output import progress
from uringpipe.cli.verify.flaw import Flaw
from uringpipe.errors import CorruptRecordError
from uringpipe.sources.parquet.files import is_damage, open_parquet
from uringpipe.storage.snapshot import Snapshot
from uringpipe.storage.store import Store

_BATCH_ROWS = 256


def _check_file(store: Store, path: str) -> tuple[int, list[Flaw]]:
    try:
        file = open_parquet(store, path)
    except CorruptRecordError as error:
        return 0, [Flaw(file=path, message=str(error))]
    rows = 0
    flaws = []
    try:
        for group in range(file.num_row_groups):
            try:
                rows += sum(map(len, file.iter_batches(_BATCH_ROWS, [group])))
            except Exception as error:
                if not is_damage(error):
                    raise
                flaws.append(Flaw(file=path, message=f"{path}: row group {group}: {error}".strip()))
    finally:
        file.close(force=True)
    return rows, flaws


def check_parquet(snapshot: Snapshot) -> tuple[int, list[Flaw]]:
    """Also returns how many rows the sound row groups have."""
    rows = 0
    flaws = list[Flaw]()
    with progress("Verifying", int(snapshot.sizes.sum()), "B") as bar:
        for path, size in zip(snapshot.paths, snapshot.sizes.tolist(), strict=True):
            its_rows, its_flaws = _check_file(snapshot.store, path)
            rows = rows + its_rows
            flaws = flaws + its_flaws
            bar.update(size)
    return rows, flaws
