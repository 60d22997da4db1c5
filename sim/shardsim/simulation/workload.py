"""A workload file, read and validated."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from shardsim.config.document import Document, split_key
from shardsim.config.errors import InputError, suggest, under
from shardsim.config.model import Settings, Text, Texts
from shardsim.config.numbers import ANY_UNIT, Index, evaluate
from shardsim.config.shipped import read_named, with_bases
from shardsim.hardware.loading import HardwareSource, hardware_document, parse_hardware
from shardsim.hardware.spec import Hardware
from shardsim.ops.base import Op
from shardsim.ops.registry import parse_op
from shardsim.simulation.graph import run_order
from shardsim.tensors.spec import TensorSpec


class WorkloadKeys(Settings):
    name: Text = "workload"
    description: Text = ""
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
    notes: tuple[str, ...]
    seed: int
    resident_inputs: bool
    params: dict[str, int | float]
    tensors: dict[str, TensorSpec]
    ops: dict[str, Op]  # in the order that they are dispatched
    hardware: Hardware
    document: Document  # without the hardware

    def __repr__(self) -> str:
        return f"<Workload {self.name} on {self.hardware.name}: ops {list(self.ops)}>"


WorkloadSource = str | os.PathLike[str] | Mapping[str, Any] | Workload


def load_workload(
    source: WorkloadSource, *, overrides: Mapping[str, Any] | None = None
) -> Workload:
    """A validated workload from a path, a shipped name or a dict.

    `overrides` sets dotted keys, as `--set` does.
    """
    return resolve(source, None, overrides or {})


def resolve(
    source: WorkloadSource,
    hardware: HardwareSource | None,
    overrides: Mapping[str, Any],
    given_tensors: Collection[str] = (),
) -> Workload:
    """`given_tensors` names inputs that the caller supplies, which the file need not declare."""
    own = {key: value for key, value in overrides.items() if not key.startswith("hardware.")}
    of_chip = {key.removeprefix("hardware."): overrides[key] for key in overrides if key not in own}
    original = _document(source)
    document = original.overridden(own)
    if hardware is None and "hardware" in own:
        hardware = own["hardware"]  # typed by the user, so not relative to the workload's file
    if hardware is None and isinstance(source, Workload):
        hardware = source.hardware

    with document.locating():
        _check_overridden_names(original, own)
        params = _Params(document.data.get("params"))
        sections = WorkloadKeys.parse(document.data, params)
        tensors = dict.fromkeys(given_tensors, TensorSpec())
        for name, data in sections.tensors.items():
            with under("tensors", name):
                tensors[name] = TensorSpec.parse({} if data is None else data, params)
        ops = {}
        for name, data in sections.ops.items():
            with under("ops", name):
                ops[name] = parse_op(data, params)
        params.check_added(original)
        for name, op in ops.items():
            with under("ops", name):
                ops[name] = op.linked(ops, tensors)
            for key, spec in ops[name].state().items():
                tensors[key] = tensors[key].filled_from(spec) if key in tensors else spec
        ops = {name: ops[name] for name in run_order(ops, tensors)}
        chip = hardware_document(hardware) if hardware is not None else _own_hardware(document)
    return Workload(
        sections.name,
        sections.description,
        sections.notes,
        sections.seed,
        sections.resident_inputs,
        dict(params),
        tensors,
        ops,
        parse_hardware(chip, of_chip),
        document,
    )


def _document(source: WorkloadSource) -> Document:
    if isinstance(source, Workload):
        return source.document
    keys = WorkloadKeys.model_fields
    own = (
        Document(dict(source))
        if isinstance(source, Mapping)
        else read_named(source, "workloads", keys)
    )
    return with_bases(own, "workloads", keys)


def _own_hardware(document: Document) -> Document:
    source = document.data.get("hardware") or "reference"
    if isinstance(source, Mapping):
        return document.section("hardware")
    with under("hardware"):
        return hardware_document(
            source if isinstance(source, Hardware) else str(source),
            document.folder_of(("hardware",)),
        )


def _check_overridden_names(original: Document, overrides: Mapping[str, Any]) -> None:
    """An override may add a key, but one inside an op or tensor that does not exist is a slip."""
    for dotted in overrides:
        section, _, rest = dotted.partition(".")
        known = original.data.get(section)
        name, inner = split_key(rest, known if isinstance(known, Mapping) else ())
        defines = any(
            f"{section}.{name}{key}" in overrides for key in ("", ".op", ".shape", ".file")
        )
        if section in ("ops", "tensors") and inner and not defines and name not in (known or ()):
            raise InputError(f"there is no '{name}'", suggest(name, known or ()), (section, name))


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
