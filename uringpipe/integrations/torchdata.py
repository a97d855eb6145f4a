"""What a pipe must know of a DataLoader, and of torchdata's StatefulDataLoader."""

from dataclasses import replace

from uringpipe.integrations import versions
from uringpipe.integrations.host import Host, Hosted
from uringpipe.loader import torch_internals
from uringpipe.loader.epochs import Numbering
from uringpipe.loader.stack import Call


def describe(host: Host, call: Call) -> Host:
    """Add what a call in a loader's own code tells. The innermost loader comes first."""
    if not host.datasets and (loading := torch_internals.loading_in(call)):
        host = replace(
            host,
            makes_batches=loading.batch_size is not None,
            batch_size=loading.batch_size or 1,
            drop_last=loading.drop_last,
            datasets=(loading.dataset,),
        )
    if call.module == torch_internals.STATEFUL_MODULE:
        host = replace(host, releases=host.releases | versions.releases("torchdata"))
    if state := torch_internals.state_restored_in(call):
        host = replace(host, restores=True, dropped=torch_internals.is_finished(state))
    return host


def refuse_replay(host: Host, pipe: Hosted, numbering: Numbering) -> None:
    """A loader that has no state of the pipe's resumes by reading an epoch again to its place."""
    knows_epoch = numbering.ever or host.fit or (host.prepared and host.prepared.iteration)
    if host.restores and pipe.shuffles and not knows_epoch:
        raise ValueError(
            "This StatefulDataLoader's state doesn't hold the pipe's, so nothing says which epoch "
            "it was in, and another would repeat records and lose others. Give the loader "
            "pipe.as_dataset(). To go on from this state, call pipe.set_epoch() with the epoch in "
            "which it was saved."
        )
