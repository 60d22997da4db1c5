"""Reads and validates a sweep file, and builds the workload at each of its points."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import oslex
from pydantic import BeforeValidator, Field

from shardsim.config.document import Document
from shardsim.config.errors import InputError, under
from shardsim.config.model import Settings, Text, Texts, listed, one_of
from shardsim.config.numbers import Count, Index
from shardsim.config.shipped import read_named
from shardsim.config.text import resolved
from shardsim.config.units import doubtful_units
from shardsim.config.writing import set_flags
from shardsim.explore.sweeps.axes import Grid, Point, axis_values
from shardsim.explore.sweeps.constraints import Constraint, check_numeric
from shardsim.results.sweep import FIGURES, RESOURCES, Direction
from shardsim.workload.loading import Workload, resolve

SweepSource = str | os.PathLike[str] | Mapping[str, Any]
Search = Literal["grid", "random", "optuna"]

MAX_POINTS = 10_000

_DIRECTIONS = one_of(Direction, minimize="min", maximize="max")
_SUBJECTS = ("workload", "hardware")
_VALUES_PROBED = 16
_DATA_KEY = re.compile(r"(workload\.)?tensors\..+\.file")
_NAME_KEY = re.compile(r"(workload|(workload\.)?hardware)(\.extends)?")  # a path or a shipped name


def _grouped(value: object) -> object:
    is_one_group = isinstance(value, list) and any(isinstance(each, str) for each in value)
    return [value] if is_one_group else value


def _minimized(value: object) -> object:
    return dict.fromkeys(names, "min") if isinstance(names := listed(value), list) else value


class SweepKeys(Settings):
    name: Text = "sweep"
    description: Text = ""
    workload: Any = None
    hardware: Any = None
    set: dict[str, Any] = {}
    axes: Annotated[dict[str, Any], Field(min_length=1, description="{params.batch: [32, 64]}")]
    together: Annotated[
        tuple[tuple[str, ...], ...],
        BeforeValidator(_grouped, json_schema_input_type=list[str | list[str]]),
    ] = ()
    constraints: Texts = ()
    objectives: Annotated[
        dict[str, Annotated[Direction, _DIRECTIONS]],
        Field(min_length=1),
        BeforeValidator(
            _minimized,
            json_schema_input_type=str | list[str] | dict[str, Annotated[Direction, _DIRECTIONS]],
        ),
    ] = {"time_ns": "min"}
    search: Annotated[Search, one_of(Search)] = "grid"
    budget: Count | None = None
    seed: Index = 0


class Study:
    def __init__(self, source: SweepSource, *, replay: bool = True) -> None:
        self.replay = replay
        if isinstance(source, Mapping):
            document = Document(dict(source))
        else:
            document = read_named(source, "workloads/sweeps", SweepKeys.model_fields)
        self._folder = document.folder
        self.warnings = list(doubtful_units(document))
        with document.locating():
            self.keys = keys = SweepKeys.parse(document.data)
            axes = {}
            for key, given in keys.axes.items():
                with under("axes", key):
                    axes[key] = axis_values(given)
            self.grid = Grid.of(axes, keys.together)
            numeric = [k for k in axes if all(isinstance(v, int | float) for v in axes[k])]
            numeric += [*FIGURES, *RESOURCES]
            self.constraints = []
            for position, text in enumerate(keys.constraints):
                with under("constraints", position):
                    self.constraints.append(Constraint(text, numeric))
            for name in keys.objectives:
                with under("objectives"):
                    check_numeric(name, numeric)
            self._check_size()
            self._check_keys()

    @property
    def size(self) -> int:
        return min(self.grid.size, self.keys.budget or self.grid.size)

    @property
    def needs_values(self) -> bool:
        constrained = (name for constraint in self.constraints for name in constraint.names)
        return "relative_error" in (*self.keys.objectives, *constrained)

    def workload(self, point: Point) -> Workload:
        overrides = self._inputs(point)
        return resolve(overrides.pop("workload"), overrides.pop("hardware", None), overrides)

    def command(self, point: Point) -> str:
        overrides = self._inputs(point)
        workload = overrides.pop("workload")
        words = ["shardsim", "run", workload if isinstance(workload, str) else "WORKLOAD"]
        if not isinstance(overrides.get("hardware", {}), Mapping):
            hardware = overrides.pop("hardware")
            words += ["--hw", hardware if isinstance(hardware, str) else "HARDWARE"]
        if not self.replay:
            words.append("--no-replay")
        return f"{oslex.join(words)} {set_flags(overrides)}".strip()

    def _inputs(self, point: Point) -> dict[str, Any]:
        subjects = {key: value for key in _SUBJECTS if (value := getattr(self.keys, key))}
        inputs = subjects | self.keys.set | point
        # A mapping goes first, or it would erase the keys that are set beneath it.
        keys = sorted(inputs, key=lambda key: sum(key.startswith(f"{k}.") for k in inputs))
        return {key: self._with_paths(key, inputs[key]) for key in keys}

    def _with_paths(self, key: str, value: Any) -> Any:
        """Returns a value in which every path starts from the sweep file's folder."""
        if isinstance(value, Mapping):
            return {name: self._with_paths(f"{key}.{name}", each) for name, each in value.items()}
        is_data = _DATA_KEY.fullmatch(key)
        if not isinstance(value, str | os.PathLike) or not (is_data or _NAME_KEY.fullmatch(key)):
            return value
        path = resolved(value, self._folder)
        return str(path if is_data or path.is_file() else value)

    def _check_size(self) -> None:
        search, budget = self.keys.search, self.keys.budget
        if search == "grid" and budget:
            raise InputError(
                "a grid runs every point", "remove it, or use search: random", "budget"
            )
        if search != "grid" and not budget:
            raise InputError(f"a {search} search needs a budget", "add budget: 100", "search")
        if self.size > MAX_POINTS:
            raise InputError(
                f"{self.size:,} points are more than the {MAX_POINTS:,} that a sweep runs",
                f"use {MAX_POINTS:,} or less"
                if budget
                else "use fewer values, or add search: random and budget: 500",
                "budget" if budget else "axes",
            )

    def _check_keys(self) -> None:
        """Refuses a subject that cannot be read, and an axis that works at none of its values."""
        axes, first = self.grid.axes, self.grid.point(0)
        if "workload" not in self._inputs(first):
            raise InputError("'workload' is missing", "add workload: a path or a shipped name")
        base = {key: first[key] for key in _SUBJECTS if key in axes}
        subjects = [base, *(base | {key: value} for key in base for value in axes[key][1:])]
        for subject in subjects:
            if error := self._refusal(subject):
                raise error
        for key in (key for key in axes if key not in _SUBJECTS):
            alone = [s | {key: value} for s in subjects for value in axes[key][:_VALUES_PROBED]]
            if all(map(self._refusal, [*alone, first])) and (error := self._refusal(alone[0])):
                raise InputError(error.problem, error.fix, ("axes", key))

    def _refusal(self, point: Point) -> InputError | None:
        try:
            self.workload(point)
        except InputError as error:
            if error.place == "override":
                return InputError(error.problem, error.fix, ("set", ".".join(map(str, error.key))))
            return error
        return None
