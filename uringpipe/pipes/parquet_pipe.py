"""The pipe of Parquet rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from torch.utils.data import functional_datapipe

from uringpipe.pipes.arrow import arrow
from uringpipe.pipes.native_source import ListedNames
from uringpipe.pipes.parquet_columns import Selection
from uringpipe.pipes.parquet_decoder import Columns
from uringpipe.pipes.parquet_files import Catalog, Storage, Watch
from uringpipe.pipes.parquet_rows import Part
from uringpipe.pipes.parquet_source import ParquetPlan, ParquetSource
from uringpipe.pipes.passes import Context
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.pipes.rows import Source
from uringpipe.pipes.streamed import StreamedPaths
from uringpipe.plan import order
from uringpipe.plan.files import Expand, fingerprint, sample_contents
from uringpipe.plan.reading import Request, windows


def _listed_parts(catalog: Catalog, runs: Iterable[order.Runs]) -> Iterator[Part]:
    for run in runs:
        units, starts, counts = order.cut(run, catalog.bounds)
        columns = (catalog.files[units], catalog.groups[units], starts, counts)
        yield from map(Part, *(column.tolist() for column in columns))


def _streamed_parts(paths: StreamedPaths, storage: Storage) -> Iterator[Part]:
    for file, path in paths:
        for group, rows, _ in storage.row_groups(path):
            if rows:
                yield Part(file, group, 0, rows)


def _plan(catalog: Catalog, request: Request) -> ParquetPlan:
    assignment = request.assign(catalog.total, windowed=bool(request.shuffle))
    chosen: order.Order = order.InOrder()
    start = assignment.done
    settings: dict[str, Any] = {}
    if request.shuffle:
        chosen = order.Units(catalog.bounds, request.order_key, request.consumer.world_size > 1)
        start, settings = windows(assignment, catalog.row_bytes, request)
        settings["records"] = assignment.length - start
    parts = _listed_parts(catalog, order.runs_over(chosen, assignment.ranges_from(start)))
    return ParquetPlan(parts, assignment.limit, assignment.cut_at, **settings)


@functional_datapipe("read_parquet")
class ParquetPipe(ReadingPipe):
    """Yields a dict for each row of Parquet files; with a `batch_size`, a dict of columns.

    `files` may be fsspec URLs, opened with `storage_options`. `columns` may name fields of structs
    (`"image.bytes"`) and Hive partition keys. `fill` maps such names to values that replace nulls.
    A row with any other null in a chosen column is a ParseError, which `on_error="skip"` drops.
    docs/reference.md lists the options.
    """

    _KIND = "parquet"
    _UNUSED_OPTIONS = (
        *("index", "compression", "check_integrity", "max_record_bytes"),
        *("queue_depth", "backend", "direct"),
    )

    def __init__(
        self,
        files: Any,
        columns: Sequence[str] | None = None,
        *,
        fill: Mapping[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        arrow()
        self._selection = Selection.checked(columns, fill)
        self._storage = Storage(dict(storage_options or {}))
        super().__init__(files, options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_selection" not in state:  # pickled by a release whose storage held the columns
            self._selection = Selection.checked(vars(self._storage)["columns"], None)

    def _lister(self, former: bool = False) -> Expand:
        return partial(self._storage.expand, former=former)

    def _accept_options(self) -> None:
        if self.options.shuffle == "global":
            raise ValueError("Parquet is decoded a row group at a time: use shuffle=True")
        super()._accept_options()

    def _catalog(self) -> Catalog:
        """For the files as they were last looked at."""
        assert self._paths is not None
        runtime = self._runtime
        runtime.catalog = runtime.catalog or Catalog.read(self._storage, self._paths.absolute())
        catalog: Catalog = runtime.catalog
        return catalog

    def _count(self) -> int:
        self._snapshot()
        return self._catalog().total

    def _identify(self) -> dict[str, Any]:
        catalog, local = self._catalog(), self._local_paths()
        return {
            "files": fingerprint(catalog.paths, catalog.bounds.tobytes(), catalog.sizes.tobytes()),
            "contents": fingerprint([], sample_contents(local)) if local == catalog.paths else None,
        }

    def _source(self, context: Context) -> Source:
        request = context.request
        if self._upstream is None:
            catalog = self._catalog()
            columns = Columns(self._selection, self._storage, catalog.paths)
            names, watch = ListedNames(catalog.paths), Watch(self._runtime.snapshot, catalog.paths)
            return ParquetSource(
                _plan(catalog, request), self._storage, columns, names, watch, context
            )
        paths = StreamedPaths(self._upstream, self._lister())
        window_bytes = request.half_window_bytes if request.shuffle else 0
        plan = ParquetPlan(_streamed_parts(paths, self._storage), window_bytes=window_bytes)
        columns = Columns(self._selection, self._storage, ())
        return ParquetSource(plan, self._storage, columns, paths, Watch(None), context)
