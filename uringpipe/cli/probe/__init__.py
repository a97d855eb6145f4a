"""Measure each stage of reading, and name the bottleneck.

One pass reads and checks the records. Further passes of a few seconds also parse them and, where
they hold images, decode those to 224x224 random crops. With no files, a sample is generated.
"""

from uringpipe.cli.probe.command import add_arguments, run

__all__ = ["add_arguments", "run"]
