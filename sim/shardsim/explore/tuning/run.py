"""Tunes one op at a time, in order, each by the time of the whole workload."""

import glob
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardsim.config.errors import InputError, SimulationError
from shardsim.config.shipped import shipped
from shardsim.explore.tuning.bounds import least_time_ns
from shardsim.explore.tuning.candidates import matmul_candidates
from shardsim.explore.tuning.stretches import carried_over, likeness, stretches
from shardsim.explore.variants import Overrides, fitting_limits
from shardsim.explore.workers import Workers, local_workers
from shardsim.hardware.loading import HardwareSource, load_hardware
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.results.records import Report
from shardsim.results.tuning import TuneResult
from shardsim.simulation.agenda import Agenda, Progress
from shardsim.simulation.run import execute, prepare, simulate
from shardsim.simulation.workload import Workload, WorkloadSource, resolve


def tune(
    workload: WorkloadSource,
    hardware: HardwareSource | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    max_error: float | None = None,
    jobs: int | None = None,
) -> TuneResult:
    """Finds the fastest program, blocking and sharding of each matmul, and id limits that fit.

    With `max_error`, fidelity is tuned too, and no matmul's relative L2 error is left above it.
    """
    return tune_agenda(prepare(workload, hardware, overrides), max_error, jobs)


def tune_agenda(
    agenda: Agenda,
    max_error: float | None,
    jobs: int | None,
    progress: Progress = lambda doing, done: None,
) -> TuneResult:
    if max_error is not None and not max_error >= 0:
        raise InputError(f"no error is below {max_error}", "use one such as 0.01", "max_error")
    given, timing_only = agenda.workload, max_error is None
    with local_workers(jobs) as workers:
        before = execute(agenda, timing_only=timing_only, progress=progress)
        overrides: Overrides = {}
        tuners: dict[object, _Tuner] = {}
        for stretch in stretches(given):
            # Errors depend on values, and generated values on their tensors' names.
            key = (timing_only and likeness(stretch)) or object()
            if twin := tuners.get(key):
                overrides |= carried_over(twin.overrides, twin.given, stretch)
            else:
                tuners[key] = _Tuner(stretch, max_error, workers, progress)
                overrides |= tuners[key].run()
    tuned = resolve(given, None, overrides)
    after = simulate(tuned, timing_only=timing_only)
    simulated = sum(tuner.simulated for tuner in tuners.values())
    pruned = sum(tuner.pruned for tuner in tuners.values())
    return TuneResult(before, after, overrides, _standing_alone(tuned, given), simulated, pruned)


@dataclass(frozen=True)
class _Candidate:
    least_ns: float
    overrides: Overrides
    workload: Workload
    rounding: str  # all that its op's values depend on


class _Tuner:
    def __init__(
        self,
        given: Workload,
        max_error: float | None,
        workers: Workers,
        progress: Progress,
    ) -> None:
        self.given, self._max_error = given, max_error
        self._workers, self._progress = workers, progress
        self.overrides: Overrides = {}
        self.simulated = self.pruned = 0

    def run(self) -> Overrides:
        for name, op in self.given.ops.items():
            if op.op == "matmul":
                self._tune_matmul(name)
            elif op.op == "embedding_bag":
                self._tune_limits(name)
        return self.overrides

    def _tune_matmul(self, name: str) -> None:
        """Simulates in order of their bounds, until no bound is below the best time."""
        queue, errors = self._candidates(name), dict[str, float]()
        total, best, best_ns, simulated = len(queue), None, math.inf, 0
        while queue := [each for each in queue if each.least_ns <= best_ns]:
            self._progress(f"Tuning {name}", 1 - len(queue) / total)
            batch, queue = queue[: 2 * self._workers.count], queue[2 * self._workers.count :]
            futures = [self._workers.submit(each.workload, False) for each in batch]
            for candidate, future in zip(batch, futures, strict=True):
                if (row := future.result())["status"] == "failed":
                    raise SimulationError(f"a candidate for {name} failed: {row['reason']}")
                time_ns = row.get("time_ns", math.inf)
                if time_ns < best_ns and self._is_accurate(name, candidate, errors):
                    best, best_ns = candidate, time_ns
            simulated += len(batch)
        self.simulated += simulated
        self.pruned += total - simulated
        if best is None:
            least = min(errors.values(), default=math.inf)
            problem = f"no program gives {name} an error of at most {self._max_error}"
            raise InputError(
                problem, f"use {1.01 * least:.3g} or more, or wider dtypes", "max_error"
            )
        self.overrides |= best.overrides

    def _tune_limits(self, name: str) -> None:
        """The least limits that lose no ids, since higher ones only take scratchpad."""
        now = self._timed({})
        limits = {f"ops.{name}.{k}": v for k, v in fitting_limits(now.ops[name]).items()}
        drops_ids = any(table.dropped_ids for table in now.ops[name].tables.values())
        self.simulated += 1
        with suppress(InputError):  # only `auto` can split one id's samples into passes
            if self._timed(limits).time_ns <= now.time_ns or drops_ids:
                self.overrides |= limits

    def _timed(self, overrides: Overrides) -> Report:
        return simulate(self.given, overrides=self.overrides | overrides, timing_only=True).report

    def _candidates(self, name: str) -> list[_Candidate]:
        """The settings in use and every other legal plan, once each."""
        current = prepare(self.given, None, self.overrides)
        any_fidelity = self._max_error is not None
        others = matmul_candidates(
            _plan(current, name), current.workload, any_fidelity=any_fidelity
        )
        found: dict[str, _Candidate] = {}
        for overrides in [{}, *others]:
            try:
                agenda = prepare(self.given, None, self.overrides | overrides)
            except InputError:
                continue
            plan = _plan(agenda, name)
            layouts = [tensor.layout.described() for tensor in agenda.tensors]
            rounding = str((plan.work.numerics, plan.work.blocking.k_step))
            candidate = _Candidate(least_time_ns(agenda), overrides, agenda.workload, rounding)
            found.setdefault(str((plan.facts.chosen, layouts)), candidate)
        in_use, *rest = found.values()  # it goes first, so that a tie changes nothing
        return [in_use, *sorted(rest, key=lambda candidate: candidate.least_ns)]

    def _is_accurate(self, name: str, candidate: _Candidate, errors: dict[str, float]) -> bool:
        if self._max_error is None:
            return True
        if candidate.rounding not in errors:
            error = simulate(candidate.workload).ops[name].error
            errors[candidate.rounding] = (error and error.worst_relative) or 0
        return errors[candidate.rounding] <= self._max_error


def _plan(agenda: Agenda, name: str) -> MatmulPlan:
    plan = next(task.plan for task in agenda.tasks if task.name == name)
    assert isinstance(plan, MatmulPlan)
    return plan


def _standing_alone(workload: Workload, given: Workload) -> dict[str, Any]:
    """As data that means the same from any folder."""
    document, chip = workload.document, workload.hardware
    is_preset = chip.name in shipped("hw_configs") and load_hardware(chip.name) == chip
    changes: Overrides = {
        "hardware": chip.name if is_preset else chip.model_dump(exclude_none=True)
    }
    for name, op in workload.ops.items():
        if op.measured_ns is not None and op != given.ops[name]:  # with other settings
            changes[f"ops.{name}.measured_ns"] = None
    for name, spec in workload.tensors.items():
        if spec.file is not None:
            folder = document.folder_of(("tensors", name, "file"))
            file = Path(spec.file).expanduser()
            start = folder if (folder / file).exists() else Path(glob.escape(str(folder)))
            changes[f"tensors.{name}.file"] = str(start / file)
    return document.overridden(changes).data
