"""Builds the tree of links over which a multicast reaches a rectangle of cores.

From a sender outside the rectangle's columns, the tree first runs along x to the first of them. A
trunk then runs along y until it has met every row, and on each row the tree runs along x until it
has met every column. No link is crossed twice. Source: tt-isa-documentation `NoC/RoutingPaths.md`.
"""

from dataclasses import dataclass, field

from shardsim.hardware.floorplan import Node
from shardsim.hardware.topology import STEPS, Topology


@dataclass
class TreeBranch:
    """A branch is one link of a tree and all that follows it. The loop stores it as a `Branch`."""

    link: int
    node: Node  # where it ends
    hops: int = 0  # between routers, from the sender to there
    children: list["TreeBranch"] = field(default_factory=list)


def multicast_tree(
    topology: Topology, network: int, sender: Node, receivers: set[Node]
) -> TreeBranch:
    """Returns the root of the tree, which is the link from the sender into its router."""

    def link(node: Node, direction: str) -> int:
        return topology.link[topology.router(network, node), direction]

    def extend(branch: TreeBranch, direction: str) -> TreeBranch:
        """Adds the next link in a direction as a child of a branch, and returns the child."""
        wire = topology.wires[link(branch.node, direction)]
        _, far_node = topology.place(wire.to_router)
        child = TreeBranch(link(branch.node, direction), far_node, branch.hops + 1)
        branch.children.append(child)
        return child

    def paths(start: TreeBranch, axis: int, targets: set[int]) -> list[tuple[str, list[int]]]:
        """Returns each direction along an axis, with the distances at which it meets targets."""
        length, here = topology.size[axis], start.node[axis]
        ways = []
        for direction in topology.directions(network):
            if step := STEPS[direction][axis]:
                distances = [(target - here) * step for target in targets]
                if topology.noc.topology == "torus":
                    distances = [distance % length for distance in distances]
                ways.append((direction, sorted(d for d in distances if d > 0)))
        return ways

    def reach(start: TreeBranch, axis: int, targets: set[int]) -> list[TreeBranch]:
        """Extends the tree along an axis, and returns the branches that end at the targets."""
        reached = [start] if start.node[axis] in targets else []
        for direction, distances in paths(start, axis, targets):
            branch = start
            for distance in range(1, max(distances, default=0) + 1):
                branch = extend(branch, direction)
                if distance in distances:
                    reached.append(branch)
        return reached

    root = trunk = TreeBranch(link(sender, "inject"), sender)
    columns = {x for x, _ in receivers}
    if not min(columns) <= sender[0] <= max(columns):
        direction, distances = next(way for way in paths(root, 0, columns) if way[1])
        for _ in range(distances[0]):
            trunk = extend(trunk, direction)
    for row in reach(trunk, 1, {y for _, y in receivers}):
        for branch in reach(row, 0, {x for x, y in receivers if y == row.node[1]}):
            branch.children.append(TreeBranch(link(branch.node, "eject"), branch.node, branch.hops))
    return root
