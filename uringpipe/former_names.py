"""Keeps the module names alive under which release 0.1 pickled its classes."""

import importlib
import sys
from types import ModuleType

# For each former module, each of its names and where that is now.
_MOVED = {
    "pipes.combine": {
        "_Mix": "combine.mix._Mix",
        "_ZipCycle": "combine.zip_cycle._ZipCycle",
        "mix": "combine.mix.mix",
        "zip_cycle": "combine.zip_cycle.zip_cycle",
    },
    "pipes.device": {
        "_ToDevice": "combine.to_device._ToDevice",
        "to_device": "combine.to_device.to_device",
    },
    "pipes.epochs": {"Epochs": "distributed.epochs.Epochs"},
    "pipes.options": {"Options": "runtime.options.Options"},
    "pipes.parquet_files": {"Storage": "storage.remote.FsspecStore"},
    "pipes.passes": {"Stats": "runtime.context.Stats"},
    "pipes.ranks": {"RankFinder": "distributed.ranks.RankFinder"},
    "plan.files": {"PathList": "storage.paths.PathList"},
}


def register() -> None:
    for former, names in _MOVED.items():
        module = sys.modules[f"uringpipe.{former}"] = ModuleType(f"uringpipe.{former}")
        for name, path in names.items():
            home, _, attribute = path.rpartition(".")
            setattr(module, name, getattr(importlib.import_module(f"uringpipe.{home}"), attribute))
