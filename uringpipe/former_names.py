"""Keeps the names alive under which earlier releases pickled their classes."""

import importlib
import sys
from types import ModuleType

# For each former module, each of its names and where that is now.
_MOVED = {
    "columns": {"_unpack_bytes": "columns.types._unpack_bytes"},
    "combine.mix": {"Mix": "pipes.combined.mix.Mix", "mix": "pipes.combined.mix.mix"},
    "combine.rebatch": {
        "_Rebatch": "pipes.combined.rebatch.pipe._Rebatch",
        "rebatch": "pipes.combined.rebatch.pipe.rebatch",
    },
    "combine.streams.pack": {"Pack": "stages.expand.pack.pack.Pack"},
    "combine.streams.stream_pass": {"Recipe": "pipes.combined.rebatch.stream.Arguments"},
    "combine.streams.windows": {"Windows": "stages.expand.windows.Windows"},
    "combine.to_device": {
        "_ToDevice": "pipes.combined.to_device._ToDevice",
        "to_device": "pipes.combined.to_device.to_device",
    },
    "combine.zip_cycle": {
        "_ZipCycle": "pipes.combined.zip_cycle._ZipCycle",
        "zip_cycle": "pipes.combined.zip_cycle.zip_cycle",
    },
    "distributed.epochs": {"Epochs": "loader.epochs.Epochs"},
    "distributed.ranks": {"RankFinder": "loader.ranks.RankFinder"},
    "formats.parquet.columns": {"Selection": "sources.parquet.columns.Selection"},
    "formats.tfds.leaves": {"Leaf": "sources.tfds.leaves.Leaf"},
    "formats.tfds.outputs": {"Output": "sources.tfds.outputs.Output"},
    "index.declared": {"Declared": "sources.tfrecord.index.declared.Declared"},
    "pipes.combine": {
        "_Mix": "pipes.combined.mix.Mix",
        "_ZipCycle": "pipes.combined.zip_cycle._ZipCycle",
        "mix": "pipes.combined.mix.mix",
        "zip_cycle": "pipes.combined.zip_cycle.zip_cycle",
    },
    "pipes.device": {
        "_ToDevice": "pipes.combined.to_device._ToDevice",
        "to_device": "pipes.combined.to_device.to_device",
    },
    "pipes.epochs": {"Epochs": "loader.epochs.Epochs"},
    "pipes.options": {"Options": "options.Options"},
    "pipes.parquet_files": {"Storage": "storage.remote.FsspecStore"},
    "pipes.passes": {"Stats": "stages.stats.Stats"},
    "pipes.ranks": {"RankFinder": "loader.ranks.RankFinder"},
    "pipes.selecting": {"_RandomAccess": "pipes.random_access.RandomAccess"},
    "plan.files": {"PathList": "storage.paths.PathList"},
    "runtime.context": {"Stats": "stages.stats.Stats"},
    "runtime.cursor": {"Cursor": "pipes.cursor.Cursor"},
    "runtime.map_dataset": {"MapDataset": "pipes.map_dataset.MapDataset"},
    "runtime.options": {"Options": "options.Options"},
    "stages.context": {"Stats": "stages.stats.Stats"},
}


def register() -> None:
    for former, names in _MOVED.items():
        module = sys.modules.setdefault(f"uringpipe.{former}", ModuleType(f"uringpipe.{former}"))
        for name, path in names.items():
            home, _, attribute = path.rpartition(".")
            setattr(module, name, getattr(importlib.import_module(f"uringpipe.{home}"), attribute))
