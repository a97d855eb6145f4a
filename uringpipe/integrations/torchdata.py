"""What a pipe must know of a DataLoader, and of torchdata's StatefulDataLoader."""

import warnings
from dataclasses import replace
from types import FrameType

from uringpipe.integrations import versions
from uringpipe.integrations.host import Host
from uringpipe.loader import torch_internals


def describe(host: Host, frame: FrameType) -> Host:
    """Add what a frame of a loader's own code tells. The innermost loader comes first."""
    if not host.datasets and (loading := torch_internals.loading_in(frame)):
        dataset, size, drop_last = loading
        host = replace(
            host, batch_size=size, step_size=size, drop_last=drop_last, datasets=(dataset,)
        )
    if frame.f_globals["__name__"] == torch_internals.STATEFUL_MODULE:
        host = replace(host, releases=host.releases | versions.releases("torchdata"))
    if state := torch_internals.state_restored_in(frame):
        host = replace(host, restores=True, dropped=torch_internals.is_finished(state))
    return host


def warn_of_replay(host: Host, numbered: bool) -> None:
    if host.restores and not numbered and host.fit is None:
        warnings.warn(
            "This StatefulDataLoader's state doesn't hold the pipe's, so it resumes by reading "
            "epoch 0 again. For a later epoch that repeats records and loses others. Give the "
            "loader pipe.as_dataset(), or call set_epoch() before resuming.",
            stacklevel=2,
        )
