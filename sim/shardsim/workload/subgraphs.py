"""Cuts a sequence of ops where nothing crosses, so that each part can be planned on its own."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace

from shardsim.workload.loading import Workload
from shardsim.workload.order import dependencies


def independent_runs(links: Sequence[Collection[Hashable]]) -> Iterator[slice]:
    """Yields the shortest runs of items such that no link is shared by two runs."""
    last_use = {link: turn for turn, each in enumerate(links) for link in each}
    start = reach = 0
    for turn, each in enumerate(links):
        reach = max(reach, turn, *(last_use[link] for link in each))
        if reach == turn:
            yield slice(start, turn + 1)
            start = turn + 1


def subgraphs(workload: Workload) -> Iterator[Workload]:
    """Yields the runs of ops that share no tensor and no order with any other.

    Resident inputs take up memory throughout, and the rounds of a repeat share their keys, so a
    workload that has either is not cut.
    """
    if workload.resident_inputs or workload.repeats:
        yield workload
        return
    names, needs = list(workload.ops), dependencies(workload.ops, workload.tensors)
    links = [{*needs[name], *op.operands().values(), name} for name, op in workload.ops.items()]
    for run in independent_runs(links):
        yield _part(workload, set().union(*links[run]), names[run])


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
        workload, tensors=tensors, ops={name: workload.ops[name] for name in ops}, document=document
    )
