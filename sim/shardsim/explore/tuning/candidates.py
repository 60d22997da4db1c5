"""Picks the settings that tuning simulates for one op, out of all that it could have."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from shardsim.explore.previews import Preview, Previews
from shardsim.explore.rounds import context_of
from shardsim.explore.tuning.bounds import Bounds
from shardsim.ops.base import Alternative
from shardsim.planning.graph import Task, TaskGraph

IN_USE = Alternative("the settings in use", {})

_ESTIMATE_MARGIN = 1.2  # over the least estimate, within which the estimates may be out of order
MOST_TRIALS = 8  # for an op, at one fidelity and with its output's memory left alone
_MOST_TRIALS_ELSEWHERE = 2  # for each other memory of its output
_MOST_TRIALS_ALIKE = 2  # that share out the work in the same way


@dataclass(frozen=True)
class Candidate:
    alternative: Alternative
    least_ns: float  # of the whole workload
    rounding: str | None  # all that the op's values depend on


def candidates(
    graph: TaskGraph, rounds: list[Task], *, any_fidelity: bool
) -> tuple[list[Candidate], int]:
    """Returns the settings worth simulating, those in use first, and how many there were in all.

    `rounds` are equal tasks of one op. If the op offers no other settings, the list is empty.
    """
    task = rounds[0]
    previews = Previews(graph, task, frees_results=False)
    space = task.op.search_space(context_of(rounds), task.plan, any_fidelity=any_fidelity)
    # An estimate knows nothing of errors or of the next op, so these are ranked apart.
    groups: dict[tuple[str | None, str], list[tuple[int, Preview]]] = defaultdict(list)
    for number, alternative in enumerate(space):
        group = alternative.keys.get("fidelity"), str(alternative.keys.get("memory", ""))
        groups[group] += ((number, preview) for preview in previews.of(alternative))
    if not (count := sum(map(len, groups.values()))):
        return [], 0
    in_use = list(previews.of(IN_USE))  # or none, if they break a rule
    seen = set(map(_identity, in_use))
    chosen = [
        preview
        for (_, memory), members in groups.items()
        for preview in _shortlist(members, _MOST_TRIALS_ELSEWHERE if memory else MOST_TRIALS, seen)
    ]
    bounds = Bounds(graph, rounds)
    return [
        Candidate(
            each.alternative, bounds.least_time_ns(each.plan.least_cycles), each.plan.rounding
        )
        for each in in_use + sorted(chosen, key=lambda each: each.estimated_cycles)
    ], count + len(in_use)


def _shortlist(
    members: list[tuple[int, Preview]], most: int, seen: set[object]
) -> Iterator[Preview]:
    """Yields the previews with the least estimates, each with a plan that is not yet `seen`."""
    ranked = sorted(members, key=lambda member: member[1].estimated_cycles)
    taken = Counter[int]()  # by the number of the alternative that they complete
    for number, preview in ranked:
        is_close = preview.estimated_cycles <= _ESTIMATE_MARGIN * ranked[0][1].estimated_cycles
        if not is_close or taken.total() == most:
            return
        if taken[number] < _MOST_TRIALS_ALIKE and (identity := _identity(preview)) not in seen:
            seen.add(identity)
            taken[number] += 1
            yield preview


def _identity(preview: Preview) -> object:
    return preview.alternative.wins, preview.plan.work_key, *(each.key for each in preview.moves)
