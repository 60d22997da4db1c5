"""Picks the settings that tuning simulates for one op, out of all that it could have."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from shardsim.config.host import without_garbage_collection
from shardsim.explore.previews import Preview, Previews
from shardsim.explore.rounds import context_of
from shardsim.explore.tuning.bounds import Bounds
from shardsim.ops.base import Alternative
from shardsim.planning.graph import Task, TaskGraph

IN_USE = Alternative("the settings in use", {})

_ESTIMATE_MARGIN = 1.3  # over the least estimate, within which the estimates may be out of order
MOST_TRIALS = 8  # for an op, at one fidelity and with its output's memory left alone
_MOST_TRIALS_ELSEWHERE = 2  # for each other memory of its output
_MOST_TRIALS_ALIKE = 3  # that share out the work in the same way


@dataclass(frozen=True)
class Candidate:
    alternative: Alternative
    family: object  # shared by those whose estimates are likely to be off by about as much
    estimated_ns: float  # of the op in all its rounds
    least_ns: float  # of the whole workload
    rounding: str | None  # all that the op's values depend on


@without_garbage_collection()
def candidates(
    graph: TaskGraph, rounds: list[Task], *, any_fidelity: bool
) -> tuple[list[Candidate], int]:
    """Returns the settings worth simulating, those in use first, and how many there were in all.

    `rounds` are equal tasks of one op. If the op offers no other settings, the list is empty.
    """
    task = rounds[0]
    previews = Previews(graph, task, frees_results=False)
    groups: dict[tuple[str | None, str], list[tuple[str, Preview]]] = defaultdict(list)
    for each in task.op.search_space(context_of(rounds), task.plan, any_fidelity=any_fidelity):
        sharing = str(each.keys.get("program"))
        groups[_group_of(each)] += ((sharing, preview) for preview in previews.of(each))
    if not (count := sum(map(len, groups.values()))):
        return [], 0
    in_use = list(previews.of(IN_USE))  # or none, if they break a rule
    seen = set(map(_identity, in_use))
    chosen = [
        preview
        for (_, memory), members in groups.items()
        for preview in _shortlist(members, _MOST_TRIALS_ELSEWHERE if memory else MOST_TRIALS, seen)
    ]
    bounds, cycle_ns = Bounds(graph, rounds), 1000 / graph.workload.hardware.clock_mhz
    return [
        Candidate(
            each.alternative,
            (each.alternative.label, _group_of(each.alternative)),
            len(rounds) * each.estimated_cycles * cycle_ns,
            bounds.least_time_ns(each.plan.least_cycles),
            each.plan.rounding,
        )
        for each in in_use + sorted(chosen, key=lambda each: each.estimated_cycles)
    ], count + len(in_use)


def _group_of(alternative: Alternative) -> tuple[str | None, str]:
    """Returns what is ranked apart, since an estimate knows nothing of errors or of the next op."""
    return alternative.keys.get("fidelity"), str(alternative.keys.get("memory", ""))


def _shortlist(
    members: list[tuple[str, Preview]], most: int, seen: set[object]
) -> Iterator[Preview]:
    """Yields the previews with the least estimates, each with a plan that is not yet `seen`."""
    ranked = sorted(members, key=lambda member: member[1].estimated_cycles)
    taken = Counter[str]()  # by how they share out the work
    for sharing, preview in ranked:
        is_close = preview.estimated_cycles <= _ESTIMATE_MARGIN * ranked[0][1].estimated_cycles
        if not is_close or taken.total() == most:
            return
        if taken[sharing] < _MOST_TRIALS_ALIKE and (identity := _identity(preview)) not in seen:
            seen.add(identity)
            taken[sharing] += 1
            yield preview


def _identity(preview: Preview) -> object:
    return preview.alternative.wins, preview.plan.work_key, *(each.key for each in preview.moves)
