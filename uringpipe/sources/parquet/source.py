"""Parquet files as a source: their catalog of row groups, and the plan of a pass."""

from collections.abc import Iterable, Iterator
from typing import Any

from uringpipe.options import Options
from uringpipe.plan import order
from uringpipe.plan.plans import Plan, interleaving, plan_row_groups
from uringpipe.plan.subsets import Spans
from uringpipe.sources.native import ListedNames
from uringpipe.sources.parquet.columns import Selection
from uringpipe.sources.parquet.decoder import Columns
from uringpipe.sources.parquet.files import Catalog, row_groups
from uringpipe.sources.parquet.reading import ParquetReading
from uringpipe.sources.parquet.rows import Part
from uringpipe.sources.source import Source
from uringpipe.stages.context import Context
from uringpipe.stages.rows import Reading
from uringpipe.storage import rules
from uringpipe.storage.file_set import FileSet
from uringpipe.storage.identity import fingerprint, sample_contents
from uringpipe.storage.snapshot import Watch
from uringpipe.storage.store import Store
from uringpipe.storage.streamed import StreamedPaths


def _catalog(files: FileSet) -> Catalog:
    paths = files.snapshot.paths
    seen = files.seen
    catalog: Catalog = seen.catalog or Catalog.read(files.store, paths)
    seen.catalog = catalog
    return catalog


def _fingerprint(catalog: Catalog, as_spelt: bool = False) -> str:
    facts = catalog.bounds.tobytes(), catalog.sizes.tobytes()
    return fingerprint(catalog.paths, *facts, as_spelt=as_spelt)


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


class ParquetSource(Source):
    KIND = "parquet"

    def __init__(self, options: Options, selection: Selection) -> None:
        super().__init__(options)
        self._selection = selection

    @property
    def rule(self) -> rules.Rule:
        return rules.PARQUET

    def accept_options(self) -> None:
        if self.options.shuffle == "global":
            raise ValueError("Parquet is decoded a row group at a time: use shuffle=True")
        super().accept_options()

    def lacks_subsets(self) -> str:
        return "ParquetPipe can't read single records; give each part its own files"

    def whole(self, files: FileSet) -> Spans:
        return Spans.over([(0, _catalog(files).total)])

    def identify(self, files: FileSet) -> dict[str, Any]:
        catalog = _catalog(files)
        return {
            "files": _fingerprint(catalog),
            "contents": fingerprint([], sample_contents(files.store, catalog.paths)),
        }

    def migrated(self, saved: dict[str, Any], files: FileSet) -> dict[str, Any]:
        """Up to release 0.3, a URL's signature was part of its name here."""
        now = self.identity(files)["files"]
        if saved.get("files") == now:
            return saved
        is_same = saved.get("files") == _fingerprint(_catalog(files), as_spelt=True)
        return {**saved, "files": now} if is_same else saved

    def read(self, context: Context, upstream: Iterable[Any]) -> Reading:
        request = context.request
        store = self.store
        if self.files is None:
            paths = StreamedPaths(upstream, self.find)
            plan = Plan(_streamed_parts(paths, store), interleaving(request))
            columns = Columns(self._selection, store, ())
            return ParquetReading(plan, store, columns, paths, Watch(store, None), context)
        catalog = _catalog(self.files)
        watch = Watch(store, self.files.snapshot)
        runs = plan_row_groups(catalog.bounds, catalog.row_bytes, request)
        plan = Plan(_listed_parts(catalog, runs.pieces), runs.arrangement, runs.limit, runs.records)
        columns = Columns(self._selection, store, catalog.paths)
        return ParquetReading(plan, store, columns, ListedNames(catalog.paths), watch, context)
