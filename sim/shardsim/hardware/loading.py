"""Reads a hardware file and the chain of files that it extends."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardsim.config.document import Document
from shardsim.config.errors import InputError, under
from shardsim.config.reading import read_document
from shardsim.config.shipped import find
from shardsim.hardware.floorplan import FloorPlan
from shardsim.hardware.spec import Hardware

HardwareSource = str | os.PathLike[str] | Mapping[str, Any] | Hardware

_MAX_EXTENDS = 16


def load_hardware(
    source: HardwareSource = "reference", *, overrides: Mapping[str, Any] | None = None
) -> Hardware:
    """A validated chip from a preset's name, a path or a dict.

    `overrides` sets dotted keys, such as `{"dram.channels": 4}`.
    """
    return parse_hardware(hardware_document(source), overrides or {})


def hardware_document(source: HardwareSource, folder: Path | None = None) -> Document:
    if isinstance(source, Hardware):
        return Document(source.model_dump(exclude_none=True))
    if isinstance(source, Mapping):
        return Document(dict(source))
    path = find(source, "hw_configs", folder)
    document = read_document(path)
    return replace(document, data={"name": path.stem} | document.data)


def parse_hardware(document: Document, overrides: Mapping[str, Any]) -> Hardware:
    document = _with_bases(document).overridden(overrides)
    with document.locating():
        hardware = Hardware.parse(document.data)
        FloorPlan.of(hardware)
    return hardware


def _with_bases(document: Document) -> Document:
    for _ in range(_MAX_EXTENDS):
        data = dict(document.data)
        base_name = data.pop("extends", None)
        if base_name is None:
            return replace(document, data=data)
        with document.locating(), under("extends"):
            base = hardware_document(str(base_name), document.folder)
        document = replace(replace(document, data=data).over(base), folder=base.folder)
    raise InputError(
        "the files extend each other in a circle",
        "extend a preset, such as reference",
        "extends",
        document.place_of(("extends",)),
    )
