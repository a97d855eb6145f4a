"""Check every CRC, and list each fault with its file and offset.

A folder with a missing shard, or with two generations of shards, has a fault too. A TensorFlow
Datasets folder is held to the shards and the counts that it declares. Parquet files are decoded.
With --salvage, the sound records go to new files. The originals are only read.
"""

from uringpipe.cli.verify.command import add_arguments, run

__all__ = ["add_arguments", "run"]
