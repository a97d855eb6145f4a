"""Measure each stage of reading, and name the bottleneck.

With --pipe, it runs your own pipe. Without, it runs a stand-in recipe over the files: one pass
reads and checks the records, and further passes of a few seconds also parse them and, where they
hold images, decode those to 224x224 random crops. With no files either, a sample is generated.
"""

from uringpipe.cli.probe.command import add_arguments, run

__all__ = ["add_arguments", "run"]
