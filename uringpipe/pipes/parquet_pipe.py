"""The pipe of Parquet rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch.utils.data import functional_datapipe
from typing_extensions import Unpack

from uringpipe.pipes.keywords import Keywords, lists_options
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.plan import order
from uringpipe.plan.plans import Plan, interleaving, plan_row_groups
from uringpipe.sources.native import ListedNames
from uringpipe.sources.parquet.arrow import arrow
from uringpipe.sources.parquet.columns import Selection
from uringpipe.sources.parquet.decoder import Columns
from uringpipe.sources.parquet.files import Catalog, row_groups
from uringpipe.sources.parquet.rows import Part
from uringpipe.sources.parquet.source import ParquetSource
from uringpipe.stages.context import Context
from uringpipe.stages.rows import Reading
from uringpipe.storage import rules
from uringpipe.storage.file_set import FileSet
from uringpipe.storage.identity import fingerprint, sample_contents
from uringpipe.storage.snapshot import Watch
from uringpipe.storage.store import Store
from uringpipe.storage.streamed import StreamedPaths


def _catalog(files: FileSet) -> Catalog:
    paths, seen = files.snapshot.paths, files.seen
    catalog: Catalog = seen.catalog or Catalog.read(files.store, paths)
    seen.catalog = catalog
    return catalog


def _listed_parts(catalog: Catalog, runs: Iterable[order.Runs]) -> Iterator[Part]:
    for run in runs:
        units, starts, counts = order.cut(run, catalog.bounds)
        columns = (catalog.files[units], catalog.groups[units], starts, counts)
        yield from map(Part, *(column.tolist() for column in columns))


def _streamed_parts(paths: StreamedPaths, store: Store) -> Iterator[Part]:
    for file, path in paths:
        for group, rows, _ in row_groups(store, path):
            if rows:
                yield Part(file, group, 0, rows)


@functional_datapipe("read_parquet")
@lists_options(Keywords)
class ParquetPipe(ReadingPipe):
    """Yields a dict for each row of Parquet files; with a `batch_size`, a dict of columns.

    `files` may be fsspec URLs, opened with `storage_options`. `columns` may name fields of structs
    (`"image.bytes"`) and Hive partition keys. `fill` maps such names to values that replace nulls.
    A row with any other null in a chosen column is a ParseError, which `on_error="skip"` drops.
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
        **options: Unpack[Keywords],
    ) -> None:
        arrow()
        self._selection = Selection.checked(columns, fill)
        super().__init__(files, dict(options))

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_storage" in state:  # pickled by release 0.1
            state = dict(state, _store=state["_storage"])
            columns = vars(state.pop("_storage")).pop("columns")
            state["_selection"] = Selection.checked(columns, None)
        super().__setstate__(state)
        if "storage_options" not in vars(self.options):  # which only the store held then
            self.options = replace(self.options, storage_options=self._store.options)

    def _rule(self) -> rules.Rule:
        return rules.PARQUET

    def _accept_options(self) -> None:
        if self.options.shuffle == "global":
            raise ValueError("Parquet is decoded a row group at a time: use shuffle=True")
        super()._accept_options()

    def _count(self) -> int:
        return _catalog(self._look()).total

    def _identify(self, files: FileSet) -> dict[str, Any]:
        catalog, store = _catalog(files), files.store
        facts = catalog.bounds.tobytes(), catalog.sizes.tobytes()
        return {
            "files": fingerprint(catalog.paths, *facts, as_spelt=True),
            "contents": fingerprint([], sample_contents(store, catalog.paths)),
        }

    def _source(self, context: Context) -> Reading:
        request, store = context.request, self._store
        if self._files is None:
            paths = self._streamed_paths()
            plan = Plan(_streamed_parts(paths, store), interleaving(request))
            columns = Columns(self._selection, store, ())
            return ParquetSource(plan, store, columns, paths, Watch(store, None), context)
        catalog, watch = _catalog(self._files), Watch(store, self._files.snapshot)
        runs = plan_row_groups(catalog.bounds, catalog.row_bytes, request)
        plan = Plan(_listed_parts(catalog, runs.pieces), runs.arrangement, runs.limit, runs.records)
        columns = Columns(self._selection, store, catalog.paths)
        return ParquetSource(plan, store, columns, ListedNames(catalog.paths), watch, context)
