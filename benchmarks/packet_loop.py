"""Packets per CPU second of the compiled loop and of the plain SimPy model, on the same traffic.

Each of 64 cores on a 10x12 torus reads 512 B from other cores, chosen at random.
"""

import argparse
import time
from functools import partial

import numpy as np

import baseline
from shardsim import load_hardware
from shardsim.hardware.floorplan import FloorPlan
from shardsim.hardware.machine import Machine
from shardsim.tensors.tensor import requests

TARGET_RATIO = 50
REPEATS = 3


def floor_plan(buffer_flits: int) -> FloorPlan:
    """Wormhole's NoC, without the costs that the baseline leaves out."""
    plain = {"l1_latency_cycles": 0, "link_efficiency": 1, "read_efficiency": 1}
    chip = {
        "extends": "wormhole_n150",
        "noc": plain | {"buffer_flits": buffer_flits},
        "dense_cores": {"barrier_cycles": 0},
    }
    return FloorPlan.of(load_hardware(chip))


def random_readers(floor: FloorPlan, reads: int, issue_cycles: int, seed: int = 0):
    random, nodes = np.random.default_rng(seed), [floor.node(core) for core in floor.dense_cores]
    choices = random.integers(len(nodes), size=(len(nodes), reads))
    return [
        baseline.Reader(node, [nodes[index] for index in row], 512, issue_cycles)
        for node, row in zip(nodes, choices, strict=True)
    ]


def prepare_loop(floor: FloorPlan, readers: list[baseline.Reader]):
    """A function that runs the readers on the compiled loop, and returns the cycles taken."""
    machine, core_at = Machine(floor, ops=1), {floor.node(c): c for c in floor.dense_cores}

    def read(pages, kernel):
        yield from kernel.read_and_wait(pages)

    kernels = []
    for reader in readers:
        pages = requests([core_at[node] for node in reader.targets], 0, reader.size_bytes)
        program, issue_cycles = partial(read, pages), reader.issue_cycles
        kernels.append(
            machine.start(0, 0, core_at[reader.node], "reader", program, issue_cycles=issue_cycles)
        )
    return lambda: machine.run(machine.clock.all_of(kernels)) // floor.hardware.cycle_ps


def timed(run) -> tuple[float, int]:
    start = time.process_time()
    cycles = run()
    return time.process_time() - start, cycles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reads", type=int, default=500, help="by each core")
    parser.add_argument("--issue-cycles", type=int, default=100, help="between a core's reads")
    arguments = parser.parse_args()
    floor = floor_plan(buffer_flits=2**20)
    readers = random_readers(floor, arguments.reads, arguments.issue_cycles)
    packets = 2 * len(readers) * arguments.reads
    runs = {
        "compiled loop": min(timed(prepare_loop(floor, readers)) for _ in range(REPEATS)),
        "plain SimPy": min(
            timed(partial(baseline.run, baseline.Torus(), readers)) for _ in range(REPEATS)
        ),
    }
    for name, (seconds, cycles) in runs.items():
        print(f"{name:14} {packets / seconds:12,.0f} packets/s {cycles:10,} cycles")
    ratio = runs["plain SimPy"][0] / runs["compiled loop"][0]
    print(f"ratio {ratio:.0f}x (target {TARGET_RATIO}x)")


if __name__ == "__main__":
    main()
