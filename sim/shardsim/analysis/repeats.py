"""Rolls all the rounds of a repeated op up into one result."""

from collections import Counter, defaultdict
from statistics import fmean

from shardsim.results.fields import EnergyEstimate, NumericError, OpResult, TableResult, Utilization

_ADDED = (
    "cycles",
    "time_ns",
    "dram_read_bytes",
    "dram_write_bytes",
    "noc_bytes",
    "chip_link_bytes",
    "cache_hits",
    "flops",
)
_ADDED_OF_TABLES = ("ids", "unique_ids", "dropped_ids", "batches")


def rolled_up(rounds: list[OpResult]) -> OpResult:
    """Adds up what can be added. The rest is that of the first round with the main bottleneck."""
    cycles_by_label: Counter[str] = Counter()
    for op in rounds:
        cycles_by_label[op.bottleneck] += op.cycles
    ((label, _),) = cycles_by_label.most_common(1)
    typical = next(op for op in rounds if op.bottleneck == label)
    weights = [max(op.cycles, 1) for op in rounds]
    measured_ns = [op.measured_ns for op in rounds if op.measured_ns is not None]
    utilization = {
        name: round(fmean([op.utilization[name] for op in rounds], weights), 4)
        for name in Utilization.model_fields
    }
    energy = {
        name: sum(op.energy_estimate[name] for op in rounds) for name in EnergyEstimate.model_fields
    }
    tables = defaultdict(list)
    for op in rounds:
        for name, table in op.tables.items():
            tables[name].append(table)
    return typical.model_copy(
        update={name: sum(op[name] for op in rounds) for name in _ADDED}
        | {
            "start_cycle": min(op.start_cycle for op in rounds),
            "measured_ns": sum(measured_ns) if len(measured_ns) == len(rounds) else None,
            "utilization": Utilization(**utilization),
            "energy_estimate": EnergyEstimate(**energy),
            "error": max((op.error for op in rounds if op.error), key=_badness, default=None),
            "tables": {name: _rolled_up_table(each) for name, each in tables.items()},
            "replayed": any(op.replayed for op in rounds),
            "rounds": len(rounds),
        }
    )


def _rolled_up_table(rounds: list[TableResult]) -> TableResult:
    """Adds up the counts, and takes the most of the rest, so that its limits fit every round."""
    fields = {name: max(table[name] for table in rounds) for name in TableResult.model_fields}
    fields |= {name: sum(table[name] for table in rounds) for name in _ADDED_OF_TABLES}
    for name in ("ids_by_core", "rows_by_core"):
        fields[name] = [sum(core) for core in zip(*(table[name] for table in rounds), strict=True)]
    fields["dedup_ratio"] = fields["ids"] / fields["unique_ids"] if fields["unique_ids"] else 1
    return TableResult(**fields | {"stack": rounds[0].stack})


def _badness(error: NumericError) -> tuple[float, float]:
    return error.worst_relative or 0, error.max_abs
