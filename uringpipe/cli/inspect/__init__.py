"""Show what files hold, and a features dict to paste.

Counts cover all the files. Keys, types and lengths come from the first sound records.
For a TensorFlow Datasets folder, show its splits and features, and a TfdsPipe call to paste.
For Parquet files, show their columns and a ParquetPipe call.
"""

from uringpipe.cli.inspect.command import add_arguments, run

__all__ = ["add_arguments", "run"]
