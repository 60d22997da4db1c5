"""Arguments and options that commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class FileFormat(StrEnum):
    PNG = "png"
    SVG = "svg"
    PDF = "pdf"


class FileKind(StrEnum):
    WORKLOAD = "workload"
    HARDWARE = "hardware"
    SWEEP = "sweep"


WorkloadArgument = Annotated[
    str, typer.Argument(metavar="WORKLOAD", help="A YAML file, or a name from `shardsim list`.")
]
HardwareOption = Annotated[
    str | None,
    typer.Option("--hw", metavar="H", help="A preset or a file, in place of the workload's."),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a dotted key, such as params.batch=64."),
]
TimingOnlyOption = Annotated[bool, typer.Option("--timing-only", help="Skip the values.")]
NoReplayOption = Annotated[
    bool, typer.Option("--no-replay", help="Simulate every op and chip, even equal ones.")
]
OutOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where results go. [default: reports/NAME]")
]
NoPlotsOption = Annotated[bool, typer.Option("--no-plots", help="Write only data.")]
JobsOption = Annotated[
    int | None, typer.Option(metavar="N", help="Worker processes. [default: one for each core]")
]
