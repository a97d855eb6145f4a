"""The map-style reader that people write: `.idx` files, `pread`, and the `tfrecord` parser.

pread_map.py SECONDS FILES prints its checksum and its cold rate. It checks no CRCs.
"""

import json
import os
import sys
from typing import Any

import numpy as np
from cold_epochs import checksum, cold_rate
from serve import BATCH_SIZE
from tfrecord import example_pb2
from tfrecord.reader import extract_feature_dict
from torch.utils.data import DataLoader, Dataset

_DESCRIPTION = {"image": "byte", "label": "int"}
_LISTS = {"byte": "bytes_list", "int": "int64_list"}
_HEADER_BYTES, _FRAME_BYTES = 12, 16


class _Records(Dataset[Any]):
    def __init__(self, files: list[str]) -> None:
        self._places = []
        for path in files:
            descriptor = os.open(path, os.O_RDONLY)
            for offset, size in np.loadtxt(f"{path}.idx", np.int64).tolist():
                self._places.append((descriptor, size - _FRAME_BYTES, offset + _HEADER_BYTES))

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Any:
        example = example_pb2.Example.FromString(os.pread(*self._places[index]))
        return extract_feature_dict(example.features, _DESCRIPTION, _LISTS)


if __name__ == "__main__":
    seconds, *files = sys.argv[1:]
    loader = DataLoader(
        _Records(files), BATCH_SIZE, shuffle=True, num_workers=2, persistent_workers=True
    )
    print(json.dumps([checksum(loader), cold_rate(loader, files, float(seconds))]))
