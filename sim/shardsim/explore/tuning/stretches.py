"""Cuts a workload where nothing crosses, so that a whole model can be tuned a few ops at a time."""

from collections.abc import Iterator
from dataclasses import replace

from shardsim.explore.variants import Overrides
from shardsim.simulation.graph import dependencies
from shardsim.simulation.workload import Workload


def stretches(workload: Workload) -> Iterator[Workload]:
    """Runs of ops that share no tensor and no order with any other.

    Resident inputs take up memory throughout, so a workload that has them is one stretch.
    """
    if workload.resident_inputs:
        yield workload
        return
    names, needs = list(workload.ops), dependencies(workload.ops, workload.tensors)
    links = [{*needs[name], *op.operands().values(), name} for name, op in workload.ops.items()]
    last_use = {link: turn for turn, each in enumerate(links) for link in each}
    start = reach = 0
    for turn, each in enumerate(links):
        reach = max(reach, *(last_use[link] for link in each))
        if reach == turn:
            yield _part(workload, set().union(*links[start : turn + 1]), names[start : turn + 1])
            start = turn + 1


def _part(workload: Workload, linked: set[str], ops: list[str]) -> Workload:
    data = workload.document.data
    tensors = {name: workload.tensors[name] for name in sorted(linked) if name in workload.tensors}
    tensors |= {t.like: workload.tensors[t.like] for t in tensors.values() if t.like}
    sections = {
        "tensors": {name: data["tensors"][name] for name in tensors if name in data["tensors"]},
        "ops": {name: data["ops"][name] for name in ops},
    }
    document = replace(workload.document, data=data | sections)
    return replace(
        workload, tensors=tensors, ops={n: workload.ops[n] for n in ops}, document=document
    )


def likeness(stretch: Workload) -> str | None:
    """Equal for lone matmuls that differ only in their names, which then tune alike."""
    op, *others = stretch.ops.values()
    if others or op.op != "matmul":
        return None
    keys = op.model_dump(exclude_unset=True, exclude={"measured_ns", *op.operand_keys})
    operands = {key: stretch.tensors[name] for key, name in op.operands().items()}
    is_plain = len(operands) == len(stretch.tensors) and not any(t.like for t in operands.values())
    return repr((keys, operands)) if is_plain else None


def carried_over(overrides: Overrides, tuned: Workload, twin: Workload) -> Overrides:
    """What was found for one stretch, under the names of another that is like it."""

    def prefixes(stretch: Workload) -> list[str]:
        ((name, op),) = stretch.ops.items()
        return [f"ops.{name}", *(f"tensors.{each}" for each in op.operands().values())]

    renamed = dict(zip(prefixes(tuned), prefixes(twin), strict=True))
    parts = ((key.rpartition("."), value) for key, value in overrides.items())
    return {f"{renamed[prefix]}.{last}": value for (prefix, _, last), value in parts}
