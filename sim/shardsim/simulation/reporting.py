"""Puts a run's report together."""

from collections import defaultdict
from importlib.metadata import version
from typing import Any

from shardsim.config.integers import ceil_div
from shardsim.results.records import (
    FORMAT_VERSION,
    GIVEN,
    NumericError,
    OpResult,
    Report,
    TensorResult,
)
from shardsim.simulation.agenda import Agenda, Task
from shardsim.simulation.bottleneck import Evidence
from shardsim.simulation.counters import Counters
from shardsim.simulation.energy import op_energy, run_energy
from shardsim.simulation.memory_use import MemoryUse
from shardsim.simulation.timing import Timing

_GIVEN = GIVEN, "its time is given, not simulated"


def build_report(agenda: Agenda, timing: Timing, errors: dict[str, NumericError]) -> Report:
    workload, counters = agenda.workload, Counters(timing.machine, timing.end_ps)
    kernels = defaultdict(list)
    for index, running in enumerate(timing.machine.kernels):
        kernels[running.op].append(index)
    memory = MemoryUse(agenda, timing.spans)
    ops = {
        task.name: _op(task, position, timing, kernels[position], errors.get(task.name))
        for position, task in enumerate(agenda.tasks)
    }
    time_ns = counters.nanoseconds(counters.cycles)
    return Report(
        format_version=FORMAT_VERSION,
        shardsim_version=version("shardsim"),
        name=workload.name,
        cycles=counters.cycles,
        time_ns=time_ns,
        given_ns=sum(op.time_ns for op in ops.values() if op.bottleneck == GIVEN),
        energy_estimate=run_energy(
            workload.hardware, [op.energy_estimate for op in ops.values()], time_ns
        ),
        notes=agenda.notes,
        ops=ops,
        memory=memory.peaks(),
        tensors={
            tensor.name: TensorResult(
                shape=list(tensor.type.shape),
                dtype=tensor.type.dtype,
                memory=tensor.layout.described(),
                address=tensor.address,
                bytes_per_holder=tensor.layout.bytes_per_holder,
            )
            for tensor in agenda.tensors
        },
        workload={
            "name": workload.name,
            "seed": workload.seed,
            "resident_inputs": workload.resident_inputs,
            "params": workload.params,
            "tensors": _resolved_inputs(agenda),
            "ops": {task.name: task.settings for task in agenda.tasks if not task.inserted},
        },
        hardware=workload.hardware.model_dump(mode="json", exclude_none=True)
        | {"floor_plan": agenda.floor.sites.model_dump(mode="json", exclude_none=True)},
        cores=counters.cores(),
        channels=counters.channels(),
        links=counters.links(),
        timeline=counters.timeline(memory),
    )


def _op(
    task: Task, position: int, timing: Timing, kernels: list[int], error: NumericError | None
) -> OpResult:
    machine, span, facts = timing.machine, timing.spans[position], task.facts
    traffic, cycle_ps = machine.fabric.state.ops[position], machine.hardware.cycle_ps
    running = [machine.kernels[index] for index in kernels]
    evidence = Evidence(
        machine,
        span,
        running,
        machine.recorder.kernel_totals[kernels],
        facts.imbalance,
        traffic.dram_read_bytes + traffic.dram_write_bytes,
        traffic.dram_requests,
    )
    bottleneck, detail = _GIVEN if facts.is_given else evidence.bottleneck()
    start_cycle = ceil_div(span.start_ps, cycle_ps)
    cycles = ceil_div(span.end_ps, cycle_ps) - start_cycle
    return OpResult(
        op=task.op.op,
        start_cycle=start_cycle,
        cycles=cycles,
        time_ns=cycles * 1000 / machine.hardware.clock_mhz,
        measured_ns=task.op.measured_ns,
        bottleneck=bottleneck,
        bottleneck_detail=detail,
        dram_read_bytes=int(traffic.dram_read_bytes),
        dram_write_bytes=int(traffic.dram_write_bytes),
        noc_bytes=int(traffic.noc_bytes),
        chip_link_bytes=int(traffic.chip_link_bytes),
        cache_hits=span.cache_hits,
        engine="sparse" if task.uses(machine.floor.sparse_cores) else "dense",
        flops=facts.flops,
        cores_used=len({(each.kernel.chip, each.kernel.core) for each in running}),
        l1_buffer_bytes=facts.l1_buffer_bytes,
        utilization=evidence.utilization(),
        energy_estimate=op_energy(machine.hardware, facts, traffic),
        error=error,
        tables=facts.tables,
        inserted=task.inserted,
        settings=task.settings,
    )


def _resolved_inputs(agenda: Agenda) -> dict[str, Any]:
    resolved = {name: each.described() for name, each in agenda.inputs.items()}
    for tensor in agenda.placed_inputs:
        if tensor.name in resolved:
            resolved[tensor.name].setdefault("memory", tensor.layout.described())
    return resolved
