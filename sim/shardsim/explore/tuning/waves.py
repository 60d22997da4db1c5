"""Hands out an op's candidates in waves, leaving out those that earlier waves show will lose.

The waves do not depend on the number of workers, so neither does what tuning finds.
"""

from collections import defaultdict
from statistics import fmean

from shardsim.explore.tuning.candidates import Candidate

_SCATTER = 0.07  # of an estimate, by which a trial may differ from the others of its family


class Waves:
    def __init__(self, candidates: list[Candidate]) -> None:
        self._waiting: dict[object, list[Candidate]] = defaultdict(list)
        for candidate in candidates:
            self._waiting[candidate.family].append(candidate)
        # This holds how much longer the workload took than each trial's op was estimated to.
        self._excesses_ns: dict[object, list[float]] = defaultdict(list)
        self._size = 1

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def next(self, best_ns: float) -> list[Candidate]:
        """Returns the next few of each family that could beat a time, and twice as many later."""
        wave = []
        for family, waiting in self._waiting.items():
            hopeful = [each for each in waiting if self._could_beat(each, best_ns)]
            wave += hopeful[: self._size]
            self._waiting[family] = hopeful[self._size :]
        self._size *= 2
        return wave

    def record(self, candidate: Candidate, time_ns: float) -> None:
        self._excesses_ns[candidate.family].append(time_ns - candidate.estimated_ns)

    def _could_beat(self, candidate: Candidate, best_ns: float) -> bool:
        excesses_ns = self._excesses_ns[candidate.family]
        hoped_ns = (
            (1 - _SCATTER) * candidate.estimated_ns + fmean(excesses_ns) if excesses_ns else 0
        )
        return max(candidate.least_ns, hoped_ns) <= best_ns
