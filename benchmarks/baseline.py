"""The plain SimPy model that the packet loop is measured against: one `Resource` per link.

Leave this file unchanged, so that ratios stay comparable. It has a one-way torus with cut-through
switching, first-come links and unbounded buffers. A read is a header flit out and the data back.
"""

from dataclasses import dataclass

import simpy

Node = tuple[int, int]


@dataclass(frozen=True)
class Torus:
    columns: int = 10
    rows: int = 12
    flit_bytes: int = 32
    hop_cycles: int = 9
    port_cycles: int = 5


@dataclass(frozen=True)
class Reader:
    node: Node
    targets: list[Node]
    size_bytes: int
    issue_cycles: int


def run(torus: Torus, readers: list[Reader]) -> int:
    """The cycle at which the last read's data has arrived."""
    env = simpy.Environment()
    links: dict[tuple[str, Node], simpy.Resource] = {}

    def route(source: Node, destination: Node):
        x, y = source
        yield ("inject", source), torus.port_cycles
        while x != destination[0]:
            yield ("east", (x, y)), torus.hop_cycles
            x = (x + 1) % torus.columns
        while y != destination[1]:
            yield ("south", (x, y)), torus.hop_cycles
            y = (y + 1) % torus.rows
        yield ("eject", destination), torus.port_cycles

    def hold(link: simpy.Resource, request, flits: int):
        yield env.timeout(flits)
        link.release(request)

    def send(source: Node, destination: Node, flits: int):
        for name, latency in route(source, destination):
            if name not in links:
                links[name] = simpy.Resource(env)
            request = links[name].request()
            yield request
            env.process(hold(links[name], request, flits))
            yield env.timeout(latency)
        yield env.timeout(flits)

    def read(reader: Reader, target: Node):
        yield from send(reader.node, target, 1)
        yield from send(target, reader.node, 1 + -(-reader.size_bytes // torus.flit_bytes))

    def issue(reader: Reader):
        reads = []
        for target in reader.targets:
            yield env.timeout(reader.issue_cycles)
            reads.append(env.process(read(reader, target)))
        yield env.all_of(reads)

    env.run(env.all_of([env.process(issue(reader)) for reader in readers]))
    return int(env.now)
