"""The tree of links over which a multicast reaches a rectangle of cores.

From a sender outside the rectangle's columns, a leg runs along x to the first of them. A trunk then
runs along y until it has met every row, and on each row a branch runs along x until it has met
every column. No link is crossed twice. Source: tt-isa-documentation `NoC/RoutingPaths.md`.
"""

from dataclasses import dataclass, field

from shardsim.hardware.floorplan import Node
from shardsim.hardware.topology import STEPS, Topology


@dataclass
class Limb:
    """A link of the tree, and what follows it."""

    link: int
    node: Node  # where it ends
    hops: int = 0  # between routers, from the sender to there
    children: list["Limb"] = field(default_factory=list)


def multicast_tree(topology: Topology, network: int, sender: Node, receivers: set[Node]) -> Limb:
    def link(node: Node, direction: str) -> int:
        return topology.link[topology.router(network, node), direction]

    def extend(limb: Limb, direction: str) -> Limb:
        wire = topology.wires[link(limb.node, direction)]
        child = Limb(link(limb.node, direction), topology.place(wire.to_router)[1], limb.hops + 1)
        limb.children.append(child)
        return child

    def paths(start: Limb, axis: int, targets: set[int]) -> list[tuple[str, list[int]]]:
        """Each way along an axis, with the distances at which it meets the targets."""
        length, here = topology.size[axis], start.node[axis]
        ways = []
        for direction in topology.directions(network):
            if step := STEPS[direction][axis]:
                distances = [(target - here) * step for target in targets]
                if topology.noc.topology == "torus":
                    distances = [distance % length for distance in distances]
                ways.append((direction, sorted(d for d in distances if d > 0)))
        return ways

    def reach(start: Limb, axis: int, targets: set[int]) -> list[Limb]:
        reached = [start] if start.node[axis] in targets else []
        for direction, distances in paths(start, axis, targets):
            limb = start
            for distance in range(1, max(distances, default=0) + 1):
                limb = extend(limb, direction)
                if distance in distances:
                    reached.append(limb)
        return reached

    root = trunk = Limb(link(sender, "inject"), sender)
    columns = {x for x, _ in receivers}
    if not min(columns) <= sender[0] <= max(columns):
        direction, distances = next(way for way in paths(root, 0, columns) if way[1])
        for _ in range(distances[0]):
            trunk = extend(trunk, direction)
    for row in reach(trunk, 1, {y for _, y in receivers}):
        for limb in reach(row, 0, {x for x, y in receivers if y == row.node[1]}):
            limb.children.append(Limb(link(limb.node, "eject"), limb.node, limb.hops))
    return root
