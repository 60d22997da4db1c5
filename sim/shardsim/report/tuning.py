"""What tuning found, with TT-NN's form of each program, for the terminal."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from shardsim.config.writing import set_flags
from shardsim.report.advice import reuse_line
from shardsim.report.result import TuneResult
from shardsim.report.summary import describe_error, listed_ops, text_table, title, warning_lines
from shardsim.report.units import change, duration
from shardsim.results.fields import OpResult, Report, TensorResult, ops_as_written, simulated_ops

_MOST_FLAGS = 24  # past these, the tuned workload is the better way to have them
_FIDELITIES = {"lofi": "LoFi", "hifi2": "HiFi2", "hifi3": "HiFi3", "hifi4": "HiFi4"}


def tuning_summary(tuning: TuneResult) -> Iterator[RenderableType]:
    before, after = tuning.before.report, tuning.after.report
    times = f"{duration(before.time_ns)} -> {duration(after.time_ns)}"
    yield from warning_lines(list(dict.fromkeys(before.warnings + after.warnings)))
    yield Text(f"{title(before)}: {times} ({change(before.time_ns, after.time_ns)})", "bold")
    yield Text(f"{tuning.simulated} candidates simulated, and {tuning.pruned} ruled out by bounds")
    yield reuse_line(tuning.reused)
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
    if any(key.startswith("tensors.") for key in tuning.overrides):
        yield Text("Inputs start in place at no cost: check that yours can lie where these do.")
    every_round = {name: op for name, op in after.ops.items() if (op.repeat or name) in listed}
    yield from _ttnn_configs(after, every_round, tuning.ttnn_calls)


def _ttnn_configs(
    report: Report, ops: dict[str, OpResult], calls: dict[str, str]
) -> Iterator[Text]:
    """Yields each config once, under the names of all the ops that use it."""
    users = defaultdict(list)
    for name, op in ops.items():
        if name in calls:
            fidelity = f"ttnn.MathFidelity.{_FIDELITIES[op.settings['fidelity']]}"
            tensors = {key: report.tensors.get(op.settings[key]) for key in ("lhs", "rhs")}
            places = (f"\n# {key}: {_place(tensor)}" for key, tensor in tensors.items() if tensor)
            config = f"at {fidelity}{''.join(places)}\n{calls[name]}"
            users[config].append(name)
    for config, (first, *others) in users.items():
        alike = f" and {len(others)} like it" if others else ""
        yield Text(f"\n# {first!r}{alike}, {config}")


def _place(tensor: TensorResult) -> str:
    memory = tensor.memory
    shards = f" in {memory['shards']} x {memory['shard_shape']}" if "shards" in memory else ""
    return f"{tensor.shape} in {memory['buffer']}, {memory['layout']}{shards}"


def _outcome(op: OpResult) -> str:
    return op.bottleneck + (f"; relative error {describe_error(op.error)}" if op.error else "")
