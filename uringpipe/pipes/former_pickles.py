"""Makes a source from the attributes that earlier releases pickled on the pipe itself."""

from dataclasses import replace
from typing import Any

from uringpipe.sources.files import LooseFiles
from uringpipe.sources.parquet.columns import Selection
from uringpipe.sources.parquet.source import ParquetSource
from uringpipe.sources.source import Source
from uringpipe.sources.tfds.examples import TfdsExamples
from uringpipe.sources.tfrecord.examples import Examples
from uringpipe.sources.tfrecord.source import Parsing, TFRecordSource
from uringpipe.storage.file_set import FileSet


def _tfrecords(state: dict[str, Any], options: Any) -> Source:
    parsing: Parsing = Examples(state.pop("_fields")) if "_fields" in state else Parsing()
    if "_outputs" in state:
        parsing = TfdsExamples(state.pop("_outputs"))
    source = TFRecordSource(options, parsing, state.pop("_declared", None))
    source.idx_paths = state.pop("_idx_paths", None)
    counts = state.pop("_engine_settings", None) or {}
    source.channel_records = state.pop("_channel_records", counts.get("channel_records", 0))
    source.window_records = state.pop("_window_records", 0)
    return source


def with_source(pickled: dict[str, Any]) -> dict[str, Any]:
    state = dict(pickled)
    options, store = state.pop("options"), state.pop("_store", None)
    if "_storage" in state:  # a ParquetPipe of the first release
        store = state.pop("_storage")
        state["_selection"] = Selection.checked(vars(store).pop("columns"), None)
        options = replace(options, storage_options=store.options)
    if "_selection" in state:
        source: Source = ParquetSource(options, state.pop("_selection"))
    elif "_sidecars" in state:
        source = LooseFiles(options, state.pop("_sidecars"))
    else:
        source = _tfrecords(state, options)
    source.store = store or source.store
    paths = state.pop("_paths", None)
    source.files = state.pop("_files", paths and FileSet(source.store, paths))
    return {**state, "_source": source}
