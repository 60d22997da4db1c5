"""Chooses which points to run, a batch at a time. No choice depends on the number of workers."""

import random
from collections.abc import Iterator, Mapping
from typing import Any

from shardsim.config.errors import InputError
from shardsim.explore.sweeps.study import Study
from shardsim.results.sweep import Row, costs

OPTUNA_BATCH = 8
_ASKS_FOR_A_NEW_POINT = 8


def batches(study: Study, rows: Mapping[int, Row]) -> Iterator[list[int]]:
    """Yields batches of indices into the grid.

    The caller puts each batch's results into `rows` before taking the next.
    """
    if study.keys.search == "grid":
        return iter([list(range(study.size))])
    if study.keys.search == "optuna":
        return _guided(_optuna(), study, rows)
    generator = random.Random(study.keys.seed)
    chosen: dict[int, None] = {}  # in order, so that a larger budget only adds points
    while len(chosen) < study.size:
        chosen[generator.randrange(study.grid.size)] = None
    return iter([list(chosen)])


def _optuna() -> Any:
    try:
        import optuna
    except ImportError:
        fix = 'run `pip install ".[search]"` in your clone of Shardsim'
        raise InputError("this search needs Optuna", fix) from None
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna


def _guided(optuna: Any, study: Study, rows: Mapping[int, Row]) -> Iterator[list[int]]:
    """Yields batches that Optuna's TPE sampler chooses from the results so far."""
    grid, objectives = study.grid, study.keys.objectives
    sampler = optuna.samplers.TPESampler(seed=study.keys.seed % 2**32)
    guide = optuna.create_study(sampler=sampler, directions=["minimize"] * len(objectives))
    generator = random.Random(study.keys.seed)

    def position(trial: Any, group: int, length: int) -> int:
        is_ordered = isinstance(grid.axes[grid.groups[group][0]][0], int | float)
        if is_ordered:
            return int(trial.suggest_int(str(group), 0, length - 1))
        return int(trial.suggest_categorical(str(group), range(length)))

    def ask(taken: Mapping[int, Any]) -> tuple[int, Any]:
        """Returns a new point's index and its trial.

        If the sampler keeps to points that are known, it is given one at random.
        """
        for _ in range(_ASKS_FOR_A_NEW_POINT):
            trial = guide.ask()
            index = grid.index([position(trial, *axis) for axis in enumerate(grid.shape)])
            if index not in rows and index not in taken:
                return index, trial
            guide.tell(trial, state=optuna.trial.TrialState.FAIL)
        while True:
            positions = [generator.randrange(length) for length in grid.shape]
            if (index := grid.index(positions)) not in rows and index not in taken:
                guide.enqueue_trial({str(group): at for group, at in enumerate(positions)})
                return ask(taken)

    while left := study.size - len(rows):
        trials: dict[int, Any] = {}
        for _ in range(min(left, OPTUNA_BATCH)):
            index, trial = ask(trials)
            trials[index] = trial
        yield list(trials)
        for index, trial in trials.items():
            guide.tell(trial, costs(rows[index], objectives) or [float("inf")] * len(objectives))
