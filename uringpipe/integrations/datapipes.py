"""Checks that a graph of torch's datapipes divides its items soundly among ranks and workers."""

from collections.abc import Hashable, Iterable
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.graph import DataPipeGraph, traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

from uringpipe.integrations.host import Host, Hosted, hosted

PACKAGES = ("torch.utils.data.datapipes.iter.", "torchdata.datapipes.iter.")
_ZIPS = ("ZipperIterDataPipe", "ZipperLongestIterDataPipe")
_JOINS = ("ConcaterIterDataPipe", "MultiplexerIterDataPipe", "MultiplexerLongestIterDataPipe")


def in_graphs_of(datasets: Iterable[Any]) -> list[Any]:
    """Those of the data sets that are datapipes, and all that they read from."""
    graphs = (traverse_dps(each) for each in datasets if isinstance(each, IterDataPipe))
    return [datapipe for graph in graphs for datapipe in get_all_graph_pipes(graph)]


def _is_sharded(datapipe: Any, sources: DataPipeGraph) -> bool:
    """Whether all of its items have come through a filter."""
    if hasattr(datapipe, "apply_sharding"):
        return True
    branches = [_is_sharded(*source) for source in sources.values()]
    return all(branches) if type(datapipe).__name__ in _JOINS else any(branches)


def _is_within(pipe: Hosted, datapipes: list[Any]) -> bool:
    return any(hosted(datapipe) is pipe for datapipe in in_graphs_of(datapipes))


def _is_passed_by(pipe: Hosted, paths: Any, graph: list[Any], sharders: list[Any]) -> bool:
    """Whether the filters are all in other branches. A pipe that is made on the fly has none."""
    if any(_is_sharded(*root) for root in traverse_dps(paths).values()):
        return False
    return _is_within(pipe, graph) and not _is_within(pipe, sharders)


def refuse_unsharded(
    pipe: Hosted, paths: Any, graph: list[Any], consumers: int, has_peers: bool
) -> None:
    """For a pipe over a datapipe of paths, which leaves the dividing to its graph."""
    sharders = [datapipe for datapipe in graph if hasattr(datapipe, "apply_sharding")]
    ways_out = (
        "Pass shard=True, and the pipe divides the records itself. If each already gets paths of "
        "its own, or is meant to read them all, pass shard=False."
    )
    if consumers > 1 and (not sharders or _is_passed_by(pipe, paths, graph, sharders)):
        raise ValueError(
            f"This graph has no sharding_filter for some of its paths, so each of {consumers} "
            f"ranks and workers would read them. Add one after listing the files. Or: {ways_out}"
        )
    parts = max((getattr(each, "num_of_instances", consumers) for each in sharders), default=1)
    if parts < consumers:
        raise ValueError(
            f"This graph's sharding_filter makes {parts} parts for {consumers} ranks and workers, "
            "so records would repeat. Only a DataLoader that is given the datapipe itself, after "
            f"init_process_group, tells the filter their number. {ways_out}"
        )
    if parts > consumers and has_peers:
        raise ValueError(
            "This graph's sharding_filter would give different records to ranks that share one "
            f"model. {ways_out}"
        )


def _divisions(graph: DataPipeGraph) -> frozenset[Hashable]:
    """The ways in which the items of these datapipes are divided."""
    found: set[Hashable] = set()
    for datapipe, sources in graph.values():
        pipe = hosted(datapipe)
        if pipe and (own := pipe.division()):
            found.add(own)
        elif getattr(datapipe, "num_of_instances", 1) > 1:
            found.add("by items")
        elif pipe and not pipe.has_state and _divisions(sources):
            found.add("by files")
        else:
            found |= _divisions(sources)
    return frozenset(found)


def _is_shuffled_by_loader(branch: Any) -> bool:
    pipes = map(hosted, in_graphs_of([branch]))
    return any(pipe.is_shuffled_by_loader for pipe in pipes if pipe)


def refuse_unlike_zips(host: Host) -> None:
    for datapipe in host.datapipes:
        if type(datapipe).__name__ not in _ZIPS:
            continue
        if len({_divisions(traverse_dps(branch)) for branch in datapipe.datapipes}) > 1:
            raise ValueError(
                "The datapipes in this zip are divided among the ranks and workers in different "
                "ways, so it would pair the wrong items. Give each pipe paths and shard=False, "
                "and put one sharding_filter after the zip. If any pairs will do, use zip_cycle."
            )
        if len(set(map(_is_shuffled_by_loader, datapipe.datapipes))) > 1:
            raise ValueError(
                "DataLoader(shuffle=True) would shuffle only some of the datapipes in this zip, "
                "so it would pair the wrong items. Leave that argument out: a .shuffle() after "
                "the zip needs none."
            )
