"""The commands. Each imports what it needs when it runs, so that the others stay quick."""

import re
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from shardsim.cli.progress import showing_progress
from shardsim.config.reading import parse_assignment, read_document
from shardsim.config.shipped import shipped
from shardsim.results.writing import check_folder, write_files

if TYPE_CHECKING:
    from shardsim.simulation.agenda import Agenda

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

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


def _show_version(asked: bool) -> None:
    if asked:
        print(f"shardsim {version('shardsim')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Simulate embedding and matmul work on accelerators: values, time and traffic."""


@app.command()
def run(
    workload: WorkloadArgument,
    hardware: HardwareOption = None,
    assignments: SetOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where results go. [default: reports/NAME]")
    ] = None,
    timing_only: Annotated[bool, typer.Option("--timing-only", help="Skip the values.")] = False,
    no_plots: Annotated[bool, typer.Option("--no-plots", help="Write only data.")] = False,
) -> None:
    """Run a workload, and write its report, outputs and plot."""
    from shardsim.report.summary import summary
    from shardsim.simulation.run import execute

    with showing_progress() as progress:
        agenda = _prepare(workload, hardware, assignments)
        folder = out or Path("reports", re.sub(r"[^\w-]+", "_", agenda.workload.name)[:100] or "_")
        check_folder(folder)
        result = execute(agenda, timing_only=timing_only, progress=progress)
        progress("Writing", None)
        result.save(folder, plots=not no_plots)
    Console().print(summary(result.report), Text(f"Results are in {folder}"))


@app.command()
def check(
    workload: WorkloadArgument, hardware: HardwareOption = None, assignments: SetOption = None
) -> None:
    """Validate and plan a workload, without simulating it."""
    from shardsim.report.summary import describe_settings

    agenda = _prepare(workload, hardware, assignments)
    rows = [(task.name, task.op.op, describe_settings(task.settings)) for task in agenda.tasks]
    verdict = f"{agenda.workload.name} is valid on {agenda.workload.hardware.name}"
    _print_section(verdict, rows)
    for note in agenda.notes:
        print(f"Note: {note}")


@app.command("list")
def list_shipped() -> None:
    """List the shipped hardware presets and workloads."""
    for title, files in (
        ("Hardware (--hw)", shipped("hw_configs")),
        ("Workloads", shipped("workloads")),
    ):
        _print_section(
            title, [(name, read_document(path).data["description"]) for name, path in files.items()]
        )


@app.command()
def plot(
    report: Annotated[Path, typer.Argument(help="A run's folder, or its report.json.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where plots go. [default: beside the report]"),
    ] = None,
) -> None:
    """Draw a saved report's plots, without simulating again."""
    from shardsim.report.plots import KINDS
    from shardsim.results.result import load_result

    result = load_result(report)
    folder = out or (report if report.is_dir() else report.parent)
    writers = {f"{kind}.png": partial(result.plot(kind).savefig, format="png") for kind in KINDS}
    write_files(folder, writers)
    for name in writers:
        print(folder / name)


def _prepare(workload: str, hardware: str | None, assignments: list[str] | None) -> "Agenda":
    from shardsim.simulation.run import prepare

    return prepare(workload, hardware, dict(map(parse_assignment, assignments or ())))


def _print_section(title: str, rows: Sequence[tuple[str, ...]]) -> None:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(Text(title, "bold"), table)
