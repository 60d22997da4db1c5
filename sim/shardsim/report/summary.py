"""A run in a few lines of the terminal. Users' names are always `Text`, never markup."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from shardsim.report.units import change, counted, duration, energy, size
from shardsim.results.fields import (
    NumericError,
    OpResult,
    Report,
    TableResult,
    longest_first,
    ops_as_written,
    simulated_ops,
)

_MANY_OPS, _FEW_OPS = 16, 6  # of many, only the few longest are described


def summary(report: Report) -> RenderableType:
    headline = f"{title(report)}: {duration(report.time_ns)}, {report.cycles:,} cycles"
    memory = report.memory
    peaks = (
        f"Peak memory: L1 {size(memory.peak_l1_bytes)} of {size(memory.l1_bytes)} a core, "
        f"DRAM {size(memory.peak_dram_bytes)} of {size(memory.dram_bytes)} a chip"
    )
    notes = [Text(f"Note: {note}", "yellow") for note in report.notes]
    return Group(
        *warning_lines(report.warnings),
        Text(headline, "bold"),
        _op_table(report),
        _details(report),
        Text(),
        *map(Text, accounts(report)),
        Text(peaks),
        Text(f"Energy, as a first-order estimate: {energy(report.energy_estimate.total_uj)}"),
        *notes,
    )


def warning_lines(warnings: Sequence[str]) -> list[Text]:
    """Returns the lines that come before all else: each warning, and then a blank one."""
    lines = [Text.assemble(("Warning: ", "bold red"), warning) for warning in warnings]
    return [*lines, Text()] if lines else []


def title(report: Report) -> str:
    return f"{report.name} on {chips(report.hardware['chips'], report.hardware['name'])}"


def chips(count: int, name: str) -> str:
    return f"{count} x {name}" if count > 1 else name


def listed_ops(report: Report) -> dict[str, OpResult]:
    """Returns the ops as written, less any given ones if those would crowd out the others."""
    ops = ops_as_written(report)
    simulated = simulated_ops(ops)
    return simulated if simulated and len(ops) > _MANY_OPS else ops


def accounts(report: Report) -> Iterator[str]:
    """Yields how much was given or replayed, and how the rest compares with measurements."""
    simulated = simulated_ops(report.ops).values()
    if replayed := sum(op.replayed for op in simulated):
        yield (
            f"Replayed from equal ops: {replayed:,} of {counted(len(simulated), 'op')}; "
            "--no-replay simulates them all"
        )
    if given := len(report.ops) - len(simulated):
        share = report.given_ns / (report.time_ns or 1)
        yield (
            f"Given, not simulated: {duration(report.given_ns)} ({share:.0%} of the time) in "
            f"{counted(given, 'opaque op')}"
        )
    if pairs := [(op.time_ns, op.measured_ns) for op in simulated if op.measured_ns]:
        predicted, measured = map(sum, zip(*pairs, strict=True))
        miss = fmean(abs(time_ns / measured_ns - 1) for time_ns, measured_ns in pairs)
        yield (
            f"Predicted {duration(predicted)} against {duration(measured)} measured, in "
            f"{counted(len(pairs), 'op')}; the mean miss is {miss:.0%}"
        )


def describe_settings(settings: dict[str, Any]) -> str:
    """Returns the choices that matter most to a matmul's time, on one line."""
    program = settings.get("program", {})
    keys = ("in0_block_w", "per_core_m", "per_core_n")
    parts = [program.get("kind"), *(f"{key}={program[key]}" for key in keys if key in program)]
    return ", ".join(filter(None, [*parts, settings.get("fidelity")]))


def text_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _op_table(report: Report) -> Table:
    listed = listed_ops(report)
    ops = listed.values()
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("op", overflow="fold")
    columns = {
        "rounds": [f"{op.rounds:,}" if op.repeat else "" for op in ops],
        "time": [duration(op.time_ns) for op in ops],
        "measured": [duration(op.measured_ns) if op.measured_ns else "" for op in ops],
        "miss": [change(op.measured_ns or 0, op.time_ns) for op in ops],
        "DRAM": [size(op.dram_read_bytes + op.dram_write_bytes) for op in ops],
        "NoC": [size(op.noc_bytes) for op in ops],
        "rel. error": [describe_error(op.error) for op in ops],
        "bottleneck": [op.bottleneck for op in ops],
    }
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    if "measured" in shown or "rounds" in shown:
        del shown["NoC"]  # to keep within 80 columns
    for heading in shown:
        table.add_column(
            heading, justify="left" if heading == "bottleneck" else "right", no_wrap=True
        )
    for name, *cells in zip(listed, *shown.values(), strict=True):
        table.add_row(Text(name), *cells)
    return table


def _details(report: Report) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", overflow="fold", max_width=24)
    table.add_column(overflow="fold")
    listed = listed_ops(report)
    described = longest_first(listed)[:_FEW_OPS] if len(listed) > _MANY_OPS else list(listed)
    for name in described:
        table.add_row(Text(name), Text("\n".join(filter(None, _op_lines(listed[name])))))
    return table


def _op_lines(op: OpResult) -> Iterator[str]:
    if op.inserted:
        memory = op.settings["memory"]
        place = f"{memory['buffer']}, {memory['layout']}, as {memory['pages']}"
        is_move = op.op == "reshard"
        yield f"inserted, to put it in {place}" if is_move else "inserted, to finish the op before"
    if op.rounds > 1 and op.cycles:
        yield f"{duration(op.time_ns / op.rounds)} a round"
    yield describe_settings(op.settings)
    yield op.bottleneck_detail
    for stack in dict.fromkeys(tuple(table.stack) for table in op.tables.values()):
        yield from _stack_lines(stack, [op.tables[name] for name in stack])


def _stack_lines(names: tuple[str, ...], tables: list[TableResult]) -> Iterator[str]:
    first = tables[0]
    label = ", ".join(names) if len(names) <= 3 else f"{len(names)} stacked tables"
    ids, unique = sum(t.ids for t in tables), sum(t.unique_ids for t in tables)
    counts = {"minibatches": first.minibatches, "passes": first.passes}
    parts = [f"{label}: {ids:,} ids", f"{unique:,} after dedup"]
    parts += [f"{count} {what}" for what, count in counts.items() if count > 1]
    if dropped := sum(table.dropped_ids for table in tables):
        parts.append(f"{dropped:,} dropped")
    yield ", ".join(parts)
    batches = f" all {first.batches} batches" if first.batches > 1 else ""
    minibatches = ", with minibatches" if first.needs_minibatches else ""
    yield (
        f"limits that fit{batches}: {first.fitting_max_ids_per_partition} ids and "
        f"{first.fitting_max_unique_ids_per_partition} unique ids per partition{minibatches}"
    )


def describe_error(error: NumericError | None) -> str:
    if error is None:
        return ""
    if error.nonfinite_mismatches:
        return "not finite"
    return "n/a" if error.relative is None else f"{error.relative:.2g}"
