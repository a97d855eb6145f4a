"""Feed TFRecord files to PyTorch through a native io_uring loop."""

from uringpipe import vision
from uringpipe.columns import BytesColumn, Ragged
from uringpipe.errors import CorruptRecordError, ParseError, UringpipeError
from uringpipe.features import (
    FixedLenFeature,
    IdFeature,
    ImageFeature,
    OriginFeature,
    RawFeature,
    SequenceFeature,
    TensorFeature,
    VarLenFeature,
)
from uringpipe.pipes.combined.mix import mix
from uringpipe.pipes.combined.to_device import to_device
from uringpipe.pipes.combined.zip_cycle import zip_cycle
from uringpipe.pipes.example_pipe import ExamplePipe
from uringpipe.pipes.file_pipe import FilePipe
from uringpipe.pipes.image_folder_pipe import ImageFolderPipe
from uringpipe.pipes.infer import infer_features
from uringpipe.pipes.parquet_pipe import ParquetPipe
from uringpipe.pipes.proto_pipe import ProtoPipe
from uringpipe.pipes.record_pipe import RecordPipe
from uringpipe.pipes.tar_pipe import TarPipe
from uringpipe.pipes.tfds_pipe import TfdsPipe
from uringpipe.probing.report import probe
from uringpipe.streams.expand.buckets import Buckets
from uringpipe.streams.expand.group import Batched, Group
from uringpipe.streams.expand.pack.pack import Pack
from uringpipe.streams.expand.windows import Windows
from uringpipe.streams.rebatch import rebatch
from uringpipe.version import __version__ as __version__
from uringpipe.writer import RecordWriter

__all__ = [
    "Batched",
    "Buckets",
    "BytesColumn",
    "CorruptRecordError",
    "ExamplePipe",
    "FilePipe",
    "FixedLenFeature",
    "Group",
    "IdFeature",
    "ImageFeature",
    "ImageFolderPipe",
    "OriginFeature",
    "Pack",
    "ParquetPipe",
    "ParseError",
    "ProtoPipe",
    "Ragged",
    "RawFeature",
    "RecordPipe",
    "RecordWriter",
    "SequenceFeature",
    "TarPipe",
    "TensorFeature",
    "TfdsPipe",
    "UringpipeError",
    "VarLenFeature",
    "Windows",
    "infer_features",
    "mix",
    "probe",
    "rebatch",
    "to_device",
    "vision",
    "zip_cycle",
]
