"""The pass that says how each op needs its tensors spread over the mesh of chips.

A tensor that lies otherwise is moved by the reshard that `lay_out` inserts, so that one op changes
its placement and its layout together.
"""

from dataclasses import replace
from functools import cache, partial

from shardsim.hardware.topology import chip_shape
from shardsim.planning.graph import Graph, Node
from shardsim.tensors.placement import Placement, Shard
from shardsim.tensors.values import TensorType


def distribute(graph: Graph[Node]) -> Graph[Node]:
    placement = cache(partial(Placement.over_all_chips, chip_shape(graph.workload.hardware)))
    nodes = []
    for node in graph.nodes:
        with graph.blaming(node):
            shards = node.op.placements(node.context)
        placements = {
            port: placement(_checked(shards.get(port), node.context.type(port)))
            for port in node.context.types
        }
        nodes.append(replace(node, placements=placements))
    return replace(graph, nodes=nodes)


def _checked(shard: Shard | None, type: TensorType) -> Shard | None:
    """Returns the shard with its axis counted from the start. An empty axis cannot be cut."""
    if shard is None or not type.shape[shard.axis]:
        return None
    return replace(shard, axis=shard.axis % len(type.shape))
