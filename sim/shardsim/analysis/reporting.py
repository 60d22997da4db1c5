"""Puts a run's report together."""

from collections import defaultdict
from importlib.metadata import version
from typing import Any

import numpy as np

from shardsim.analysis.bottleneck import Evidence
from shardsim.analysis.counters import Counters
from shardsim.analysis.energy import op_energy, run_energy
from shardsim.analysis.memory_use import MemoryUse
from shardsim.analysis.records import History, OpRecord, OpRun
from shardsim.analysis.repeats import rolled_up
from shardsim.config.host import without_garbage_collection
from shardsim.config.integers import ceil_div
from shardsim.hardware.names import Names
from shardsim.planning.graph import Task, TaskGraph, notes_of, warnings_of
from shardsim.results.fields import (
    FORMAT_VERSION,
    GIVEN,
    VIEW,
    NumericError,
    OpResult,
    Report,
    TensorResult,
)


@without_garbage_collection()
def build_report(graph: TaskGraph, history: History, errors: dict[str, NumericError]) -> Report:
    workload, counters = graph.workload, Counters(history)
    memory, results = MemoryUse(graph, history.ops), _OpResults(history.names)
    ops = {
        task.name: results.of(task, run, errors.get(task.name))
        for task, run in zip(graph.nodes, history.ops, strict=True)
    }
    rounds = defaultdict(list)
    for op in ops.values():
        if op.repeat:
            rounds[op.repeat].append(op)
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
        warnings=warnings_of(graph),
        notes=notes_of(graph),
        ops=ops,
        repeats={name: rolled_up(each) for name, each in rounds.items()},
        memory=memory.peaks(),
        tensors={
            tensor.name: TensorResult(
                shape=list(tensor.type.shape),
                dtype=tensor.type.dtype,
                memory=tensor.layout.described(),
                address=tensor.address,
                bytes_per_holder=tensor.layout.bytes_per_holder,
            )
            for tensor in graph.tensors
        },
        workload={
            "name": workload.name,
            "seed": workload.seed,
            "resident_inputs": workload.resident_inputs,
            "params": workload.params,
            "tensors": _resolved_inputs(graph),
            "ops": {task.name: task.settings for task in graph.nodes if not task.is_inserted},
        },
        hardware=workload.hardware.model_dump(mode="json", exclude_none=True)
        | {"floor_plan": graph.floor.sites.model_dump(mode="json", exclude_none=True)},
        cores=counters.cores(),
        channels=counters.channels(),
        links=counters.links(),
        timeline=counters.timeline(memory),
    )


class _OpResults:
    """Works out the figures of a record once, however many ops it stands for."""

    def __init__(self, names: Names) -> None:
        self._names, self._floor = names, names.topology.floor
        self._figures: dict[tuple[OpRecord, bool], dict[str, Any]] = {}

    def of(self, task: Task, run: OpRun, error: NumericError | None) -> OpResult:
        hardware = self._floor.hardware
        key = run.record, run.start_ps > 0
        if key not in self._figures:
            self._figures[key] = self._figures_of(task, run)
        start_cycle = ceil_div(run.start_ps, hardware.cycle_ps)
        cycles = ceil_div(run.end_ps, hardware.cycle_ps) - start_cycle
        return OpResult(
            op=task.op.op,
            start_cycle=start_cycle,
            cycles=cycles,
            time_ns=cycles * 1000 / hardware.clock_mhz,
            measured_ns=task.op.measured_ns,
            error=error,
            tables=task.op.tables(task.context, task.plan),
            inserted=task.is_inserted,
            replayed=run.is_replayed,
            repeat=task.repeat,
            settings=task.settings,
            **self._figures[key],
        )

    def _figures_of(self, task: Task, run: OpRun) -> dict[str, Any]:
        hardware, record, summary = self._floor.hardware, run.record, task.summary
        evidence, traffic = Evidence(record, self._names), record.traffic
        if summary.is_given:
            bottleneck, detail = GIVEN, "its time is given, not simulated"
        elif task.is_view:
            bottleneck, detail = VIEW, "it shares its input's bytes, so nothing runs"
        else:
            gap_ps = 1000 * hardware.launch_ns if run.start_ps else 0
            bottleneck, detail = evidence.bottleneck(summary.imbalance, gap_ps)
        return {
            "bottleneck": bottleneck,
            "bottleneck_detail": detail,
            "dram_read_bytes": traffic.dram_read_bytes,
            "dram_write_bytes": traffic.dram_write_bytes,
            "noc_bytes": traffic.noc_bytes,
            "chip_link_bytes": traffic.chip_link_bytes,
            "cache_hits": record.cache_hits,
            "engine": "sparse" if task.uses(self._floor.sparse_cores) else "dense",
            "flops": summary.flops,
            "cores_used": len(np.unique(record.kernels.cores)),
            "l1_buffer_bytes": summary.l1_buffer_bytes,
            "utilization": evidence.utilization(),
            "energy_estimate": op_energy(hardware, summary, traffic),
        }


def _resolved_inputs(graph: TaskGraph) -> dict[str, Any]:
    resolved = {name: each.described() for name, each in graph.inputs.items()}
    for tensor in graph.placed_inputs:
        if tensor.name in resolved:
            resolved[tensor.name].setdefault("memory", tensor.layout.described())
    return resolved
