"""Reads a hardware file and the chain of files that it extends."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardsim.config.document import Document
from shardsim.config.shipped import read_named, with_bases
from shardsim.config.units import doubtful_units
from shardsim.hardware.floorplan import FloorPlan
from shardsim.hardware.spec import Hardware

HardwareSource = str | os.PathLike[str] | Mapping[str, Any] | Hardware


def load_hardware(
    source: HardwareSource = "reference", *, overrides: Mapping[str, Any] | None = None
) -> Hardware:
    """Returns a validated chip from a preset's name, a path or a dict.

    `overrides` sets dotted keys, such as `{"dram.channels": 4}`.
    """
    return parse_hardware(hardware_document(source), overrides or {})


def hardware_document(source: HardwareSource, folder: Path | None = None) -> Document:
    """Returns a chip's keys as they were written, without those of the files that it extends."""
    if isinstance(source, Hardware):
        return Document(source.model_dump(exclude_none=True))
    if isinstance(source, Mapping):
        return Document(dict(source))
    return read_named(source, "hw_configs", Hardware.model_fields, folder)


def parse_hardware(document: Document, overrides: Mapping[str, Any]) -> Hardware:
    """Returns the chip that a document describes, once its bases and the overrides are merged."""
    merged = with_bases(document, "hw_configs", Hardware.model_fields).overridden(overrides)
    with merged.locating():
        hardware = Hardware.parse(merged.data)
        FloorPlan.of(hardware)  # built only to check it, while errors can still name their line
    warnings = (*hardware.warnings, *merged.warnings, *doubtful_units(merged))
    return hardware.model_copy(update={"warnings": warnings})
