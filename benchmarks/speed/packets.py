"""The packet loop, and whole DLRM lookups, against the plain SimPy model's packets per second."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import baseline
import shardsim
from shardsim.hardware.floorplan import FloorPlan
from shardsim.runtime.launch import Launch
from shardsim.runtime.machine import Machine
from shardsim.tensors.tensor import Requests, requests
from speed.measuring import Figure, cpu_s

ROW_BYTES = 512
ISSUE_CYCLES = 100  # twice as often as DRAM can answer, so that every queue is full
READS = 1000  # by each core


def prepare_loop(floor: FloorPlan, reads: dict[int, Requests], issue_cycles: int) -> Callable:
    """A function that runs each core's reads on the compiled loop, and returns the cycles."""
    launch = Launch(machine := Machine(floor, ops=1), op=0)

    def read(pages, kernel):
        yield kernel.read_and_wait(pages)

    for core, pages in reads.items():
        program = partial(read, pages)
        launch.start(0, core, "reader", program, issue_cycles=issue_cycles, starts_up=False)
    return lambda: machine.run(machine.clock.all_of(launch.processes)) // floor.hardware.cycle_ps


def lookups_only(name: str) -> dict:
    """A shipped DLRM without its dense ops."""
    data = shardsim.load_workload(name).document.data
    return data | {"ops": {"lookup": data["ops"]["lookup"]}}


def figures() -> Iterator[Figure]:
    floor, random = FloorPlan.of(shardsim.load_hardware("wormhole_n150")), np.random.default_rng(0)
    ports = [site.ports[0] for site in floor.sites.channels]
    reads, readers = {}, []
    for core in floor.dense_cores:
        row, channel = np.divmod(random.integers(10**7, size=READS), len(ports))
        reads[core] = requests(channel, row * ROW_BYTES, ROW_BYTES)
        targets = [ports[each] for each in channel]
        readers.append(baseline.Reader(floor.node(core), targets, ROW_BYTES, ISSUE_CYCLES))
    packets = 2 * READS * len(readers)
    plain_s, loop_s = [], []
    for _ in range(3):  # in turns, so that a busy moment on the host does not hit one side alone
        loop_s += [cpu_s(prepare_loop(floor, reads, ISSUE_CYCLES), 1) for _ in range(3)]
        plain_s.append(cpu_s(partial(baseline.run, baseline.Torus(), readers), 1))
    plain, rate = packets / min(plain_s), packets / min(loop_s)
    detail = f"{rate:,.0f} packets/s against {plain:,.0f}"
    yield Figure(
        "Packet loop with DRAM banks, against plain SimPy", rate / plain, 150, None, detail
    )

    tensors = shardsim.load_workload("dlrm").tensors
    ids = sum(np.prod(spec.shape) for name, spec in tensors.items() if name.endswith("_ids"))
    for work, workload, least in (
        ("DLRM lookups, against plain SimPy's packets", lookups_only("dlrm"), 75),
        ("The same, with the time of the DLRM's dense ops", "dlrm", None),
    ):
        rate = ids / cpu_s(partial(shardsim.simulate, workload, timing_only=True))
        yield Figure(work, rate / plain, least, None, f"{rate:,.0f} lookups/s")
