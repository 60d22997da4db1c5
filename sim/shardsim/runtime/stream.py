"""Three kernels for a core or subcore, which read, work on and write chunks side by side."""

from dataclasses import dataclass
from functools import partial

from shardsim.runtime.kernel import Kernel, Steps
from shardsim.runtime.launch import Launch
from shardsim.tensors.tensor import Requests

SLOTS = 2


@dataclass(frozen=True)
class Chunk:
    reads: list[Requests]  # each is awaited before the next, as with ids and then their rows
    cycles: float
    writes: Requests
    in_flight: int | None = None


class Stream:
    def __init__(self, launch: Launch, chunks: list[Chunk], slots: int = SLOTS) -> None:
        self._launch, self._chunks = launch, chunks
        self._inputs, self._outputs = launch.ring_buffer(slots), launch.ring_buffer(slots)

    def start(self, chip: int, core: int, issue_cycles: float, subcore: int | None = None) -> None:
        roles, share = ["reader", "compute", "writer"], 1.0
        if subcore is not None:
            roles = [f"subcore[{subcore}].{unit}" for unit in ("fetch", "vector", "flush")]
            share = 1 / self._launch.machine.hardware.sparse_cores.subcores
        start = partial(self._launch.start, chip, core, issue_cycles=issue_cycles)
        start(roles[0], self._read, network=0)
        start(roles[1], self._compute, share=share)
        start(roles[2], self._write, network=1)
        self._launch.work_planned += len(self._chunks)

    def _read(self, kernel: Kernel) -> Steps:
        for chunk in self._chunks:
            yield kernel.wait(self._inputs.reserve(), "buffer")
            for pages in chunk.reads:
                yield kernel.read_and_wait(pages, chunk.in_flight)
            self._inputs.push()

    def _compute(self, kernel: Kernel) -> Steps:
        for chunk in self._chunks:
            yield kernel.wait(self._inputs.front(), "buffer")
            yield kernel.wait(self._outputs.reserve(), "buffer")
            yield kernel.work(chunk.cycles)
            self._inputs.pop()
            self._outputs.push()
        yield kernel.wait(self._outputs.reserve(self._outputs.slots), "buffer")

    def _write(self, kernel: Kernel) -> Steps:
        for chunk in self._chunks:
            yield kernel.wait(self._outputs.front(), "buffer")
            yield kernel.write_and_wait(chunk.writes, chunk.in_flight)
            self._outputs.pop()
            self._launch.work_done += 1
