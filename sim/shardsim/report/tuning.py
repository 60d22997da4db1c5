"""What tuning found, with TT-NN's call for each matmul, for the terminal."""

from collections import Counter
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from shardsim.config.writing import set_flags
from shardsim.report.advice import reuse_lines
from shardsim.report.result import CALLS_FILE, TuneResult
from shardsim.report.summary import describe_error, listed_ops, text_table, title, warning_lines
from shardsim.report.ttnn_script import ttnn_script
from shardsim.report.units import change, duration
from shardsim.results.fields import OpResult, ops_as_written, simulated_ops

_MOST_FLAGS = 24  # past these, the tuned workload is the better way to have them
_MOST_CALLS = 6  # and past these, the saved script is


def tuning_summary(tuning: TuneResult) -> Iterator[RenderableType]:
    before, after = tuning.before.report, tuning.after.report
    times = f"{duration(before.time_ns)} -> {duration(after.time_ns)}"
    yield from warning_lines(list(dict.fromkeys(before.warnings + after.warnings)))
    yield Text(f"{title(before)}: {times} ({change(before.time_ns, after.time_ns)})", "bold")
    ruled_out = f"{tuning.pruned} ruled out by bounds and estimates"
    noun = "candidate" if tuning.simulated == 1 else "candidates"
    yield Text(f"{tuning.simulated} {noun} simulated, and {ruled_out}")
    yield from reuse_lines(tuning.reused)
    earlier = ops_as_written(before)
    listed = {name: op for name, op in listed_ops(after).items() if name in earlier}
    if not listed:
        yield Text("Every op's time is given, so there is nothing to tune.")
        return
    if before.given_ns:
        old, new = (
            sum(op.time_ns for op in simulated_ops(r.ops).values()) for r in (before, after)
        )
        yield Text(
            f"The simulated ops alone: {duration(old)} -> {duration(new)} ({change(old, new)})"
        )
    rows = [
        (name, duration(earlier[name].time_ns), duration(op.time_ns), _outcome(op))
        for name, op in listed.items()
    ]
    yield text_table(("op", "before", "after", "now bound by"), rows)
    if len(tuning.overrides) <= _MOST_FLAGS:
        yield from (Text(set_flags({k: v}), "cyan") for k, v in tuning.overrides.items())
    if tuning.ttnn_calls:
        yield from _calls(tuning)


def _calls(tuning: TuneResult) -> Iterator[Text]:
    """Yields the script, with only the calls that take the most time if there are many."""
    cycles = Counter[str]()
    for name, call in tuning.ttnn_calls.items():
        cycles[call] += tuning.after.ops[name].cycles
    longest = dict(cycles.most_common(_MOST_CALLS))
    yield Text("\n" + ttnn_script(call for call in cycles if call in longest).rstrip())
    if more := len(cycles) - len(longest):
        yield Text(f"\n# These take the most time. {CALLS_FILE} has {more} more.")


def _outcome(op: OpResult) -> str:
    return op.bottleneck + (f"; relative error {describe_error(op.error)}" if op.error else "")
