"""Shows the columns of Parquet files, from their footers."""

from typing import Any

from uringpipe.cli.output import BAD_DATA, Outcome, counted, size, table
from uringpipe.errors import CorruptRecordError, ParseError, printable
from uringpipe.sources.parquet.arrow import plain_type
from uringpipe.sources.parquet.files import open_parquet
from uringpipe.storage.snapshot import Snapshot


def _is_read(column: Any) -> bool:
    try:
        plain_type(column.type, column.name)
    except ParseError:
        return False
    return True


def describe_parquet(snapshot: Snapshot, names: list[str]) -> Outcome:
    """The columns are those of the first sound file."""
    rows = 0
    groups = 0
    faults = []
    schema = None
    for path in snapshot.paths:
        try:
            file = open_parquet(snapshot.store, path)
        except CorruptRecordError as error:
            faults.append(str(error))
            continue
        rows = rows + file.metadata.num_rows
        groups = groups + file.num_row_groups
        schema = file.schema_arrow if schema is None else schema
        file.close(force=True)
    columns = {column.name: str(column.type) for column in schema or ()}
    kept = [column.name for column in schema or () if _is_read(column)]
    arguments = [names[0] if len(names) == 1 else names]
    if len(kept) < len(columns):
        arguments.append(kept)
    call = f"pipe = up.ParquetPipe({', '.join(map(repr, arguments))})"
    listed = [
        (printable(name), printable(kind), "" if name in kept else "can't be read")
        for name, kind in columns.items()
    ]
    total_bytes = int(snapshot.sizes.sum())
    lines = [
        f"{counted(len(snapshot.paths), 'Parquet file')}, {size(total_bytes)}",
        f"{counted(rows, 'row')} in {counted(groups, 'row group')}",
        *faults,
    ]
    if kept:
        lines += ["", *table(("column", "type", ""), listed, 3)]
        lines += ["", "# import uringpipe as up", call]
    parquet = {"row_groups": groups, "columns": columns, "call": call}
    report = {"records": rows, "bytes": total_bytes, "faults": faults, "parquet": parquet}
    return Outcome(report, lines, BAD_DATA if faults else 0)
