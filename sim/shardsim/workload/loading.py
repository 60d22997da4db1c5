"""A workload file, read and validated."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import Field

from shardsim.config.document import Document
from shardsim.config.errors import InputError, suggest, under
from shardsim.config.expressions import evaluate
from shardsim.config.model import Settings, Text, Texts
from shardsim.config.numbers import Index
from shardsim.config.shipped import extended, merged, read_named
from shardsim.config.units import ANY_UNIT, doubtful_units
from shardsim.hardware.loading import HardwareSource, hardware_document, parse_hardware
from shardsim.hardware.spec import Hardware
from shardsim.ops.base import Op
from shardsim.tensors.spec import TensorSpec
from shardsim.workload.order import run_order
from shardsim.workload.overrides import overridden
from shardsim.workload.repeats import unroll


class WorkloadKeys(Settings):
    name: Text = "workload"
    description: Text = ""
    warnings: Texts = ()
    notes: Texts = ()
    hardware: Any = "reference"
    seed: Index = 0
    resident_inputs: bool = True
    params: dict[str, Any] = {}
    tensors: dict[str, Any] = {}
    ops: Annotated[dict[str, Any], Field(min_length=1, description="the ops, by name")]


@dataclass(frozen=True)
class Workload:
    """Tensors, ops and the hardware to run them on. Get one from `load_workload`."""

    name: str
    description: str
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    seed: int
    resident_inputs: bool
    params: dict[str, int | float]
    tensors: dict[str, TensorSpec]  # these and the ops are those of every round, by full name
    ops: dict[str, Op]  # in the order that they are dispatched
    repeats: dict[str, str]  # for each repeated op or tensor, its name without the rounds' numbers
    hardware: Hardware
    measured_on: Hardware | None  # the chip that any `measured_ns` in the workload belongs to
    document: Document  # as written, with any overrides other than the hardware's
    locations: Document  # where the keys of each tensor and op were written, by full name

    @property
    def foreign_times(self) -> str:
        """Returns a warning if the measured times are another chip's, or else ""."""
        labels = {"name", "description", "warnings", "notes"}
        own, used = self.measured_on, self.hardware
        if own is None or own.model_dump(exclude=labels) == used.model_dump(exclude=labels):
            return ""
        changed = "that chip with your changes" if own.name == used.name else used.name
        return foreign_times_warning(f"{own.name}, the workload's own chip", changed)

    def __repr__(self) -> str:
        return f"<Workload {self.name} on {self.hardware.name}: ops {list(self.ops)}>"


WorkloadSource = str | os.PathLike[str] | Mapping[str, Any] | Workload


def foreign_times_warning(measured_on: str, simulated_on: str) -> str:
    """Returns the warning that times were measured on another chip than the one simulated."""
    return (
        f"The measured times are those of {measured_on}, and not of {simulated_on}. "
        "So a miss against them is no error of the model."
    )


def load_workload(
    source: WorkloadSource, *, overrides: Mapping[str, Any] | None = None
) -> Workload:
    """Returns a validated workload from a path, a shipped name or a dict.

    `overrides` sets dotted keys, as `--set` does.
    """
    return resolve(source, None, overrides or {})


def resolve(
    source: WorkloadSource,
    hardware: HardwareSource | None,
    overrides: Mapping[str, Any],
    given_tensors: Collection[str] = (),
) -> Workload:
    """Loads a workload. The caller supplies `given_tensors`, which the file need not declare."""
    own = {key: value for key, value in overrides.items() if not key.startswith("hardware.")}
    of_chip = {key.removeprefix("hardware."): overrides[key] for key in overrides if key not in own}
    original, measured_on = _opened(source)
    document = overridden(original, own)
    if hardware is None and "hardware" in own:
        hardware = own["hardware"]  # typed by the user, so not relative to the workload's file
    if hardware is None and isinstance(source, Workload):
        hardware = source.hardware

    with document.locating():
        params = _Params(document.data.get("params"))
        sections = WorkloadKeys.parse(document.data, params)
    flat = unroll(document, params, given_tensors)
    with flat.locations.locating():
        params.check_added(original)
        tensors, ops = dict.fromkeys(given_tensors, TensorSpec()) | flat.tensors, flat.ops
        for name, op in ops.items():
            with under("ops", name):
                ops[name] = op.linked(ops, tensors)
            for key, spec in ops[name].state().items():
                tensors[key] = tensors[key].filled_from(spec) if key in tensors else spec
        ops = {name: ops[name] for name in run_order(ops, tensors)}
        chip = hardware_document(hardware) if hardware is not None else _own_hardware(document)
    _check_given(given_tensors, flat.tensors, ops)
    # The chip keeps its own warnings.
    without_chip = replace(document, data=document.data | {"hardware": None})
    return Workload(
        sections.name,
        sections.description,
        (*sections.warnings, *document.warnings, *doubtful_units(without_chip)),
        sections.notes,
        sections.seed,
        sections.resident_inputs,
        dict(params),
        tensors,
        ops,
        flat.repeats,
        parse_hardware(chip, of_chip),
        measured_on if any(op.measured_ns for op in ops.values()) else None,
        document,
        flat.locations,
    )


def _opened(source: WorkloadSource) -> tuple[Document, Hardware | None]:
    """Returns a workload as written, and the chip that its measured times belong to."""
    if isinstance(source, Workload):
        return source.document, source.measured_on
    keys = WorkloadKeys.model_fields
    own = (
        Document(dict(source))
        if isinstance(source, Mapping)
        else read_named(source, "workloads", keys)
    )
    chain = extended(own, "workloads", keys)
    for position, document in enumerate(chain):
        if any(key[-1] == "measured_ns" and value for key, value in document.leaves()):
            return merged(chain), _chip_of(merged(chain[position:]))
    return merged(chain), None


def _chip_of(document: Document) -> Hardware:
    """Returns a workload's own chip, or else just its name, since another may run in its place."""
    try:
        return parse_hardware(_own_hardware(document), {})
    except InputError:
        return Hardware(name=str(document.data.get("hardware")))


def _own_hardware(document: Document) -> Document:
    source = document.data.get("hardware") or "reference"
    if isinstance(source, Mapping):
        return replace(document.section("hardware"), folder=document.folder_of(("hardware",)))
    with under("hardware"):
        return hardware_document(
            source if isinstance(source, Hardware) else str(source),
            document.folder_of(("hardware",)),
        )


def _check_given(given: Collection[str], declared: Collection[str], ops: Mapping[str, Op]) -> None:
    read = {name for op in ops.values() for name in op.operands().values()}
    for name in given:
        if name not in read and name not in declared:
            raise InputError("no op reads it", suggest(name, declared), ("tensors", name))


class _Params(dict[str, int | float]):
    """A workload's params, each of which may use those before it."""

    def __init__(self, data: object) -> None:
        super().__init__()
        self.used: set[str] = set()
        data = data if isinstance(data, Mapping) else {}
        for name, value in data.items():
            with under("params", name):
                if not str(name).isidentifier():
                    fix = "use letters, digits and underscores, as in d_model"
                    raise InputError("no expression could name this param", fix)
                words = re.findall(r"(?<![\w.] )\b\w+", value) if isinstance(value, str) else []
                if later := [word for word in words if word in data and word not in (name, *self)]:
                    raise InputError(f"'{later[0]}' comes later", f"move {later[0]} above {name}")
                self[name] = evaluate(value, self, ANY_UNIT)

    def __getitem__(self, name: str) -> int | float:
        self.used.add(name)
        return super().__getitem__(name)

    def check_added(self, original: Document) -> None:
        declared = original.data.get("params") or ()
        for name in self:
            if name not in declared and name not in self.used:
                raise InputError(
                    "nothing uses this param", suggest(name, declared), ("params", name)
                )
