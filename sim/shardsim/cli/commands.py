"""The commands. Each imports what it needs when it runs, so that the others stay quick."""

import re
from collections.abc import Sequence
from enum import StrEnum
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


class FileFormat(StrEnum):
    PNG = "png"
    SVG = "svg"
    PDF = "pdf"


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
    timing_only: TimingOnlyOption = False,
    no_plots: Annotated[bool, typer.Option("--no-plots", help="Write only data.")] = False,
    trace: Annotated[bool, typer.Option("--trace", help="Write trace.json for Perfetto.")] = False,
) -> None:
    """Run a workload, and write its reports and outputs."""
    from shardsim.report.summary import summary
    from shardsim.simulation.run import execute

    with showing_progress() as progress:
        agenda = _prepare(workload, hardware, assignments)
        folder = out or Path("reports", re.sub(r"[^\w-]+", "_", agenda.workload.name)[:100] or "_")
        check_folder(folder)
        result = execute(agenda, timing_only=timing_only, trace=trace, progress=progress)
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
    file_format: Annotated[FileFormat, typer.Option("--format")] = FileFormat.PNG,
    kinds: Annotated[
        list[str] | None, typer.Option("--kind", help="Just this plot, such as roofline.")
    ] = None,
) -> None:
    """Draw a saved report's plots, without simulating again."""
    from shardsim.report.rendering import plot_files
    from shardsim.results.result import load_result

    writers = plot_files(load_result(report).report, kinds, file_format.value)
    folder = out or (report if report.is_dir() else report.parent)
    write_files(folder, writers)
    for name in writers:
        print(folder / name)


@app.command()
def explain(
    workload: WorkloadArgument,
    hardware: HardwareOption = None,
    assignments: SetOption = None,
    timing_only: TimingOnlyOption = False,
) -> None:
    """Rank what would make a workload faster, by simulating each change."""
    from shardsim.explore.explain import explain
    from shardsim.report.advice import advice

    with showing_progress() as progress:
        agenda = _prepare(workload, hardware, assignments)
        explanation = explain(agenda, timing_only=timing_only, progress=progress)
    for part in advice(explanation):
        Console().print(part, soft_wrap=isinstance(part, Text))


@app.command()
def compare(
    a: Annotated[Path, typer.Argument(metavar="A", help="A run's folder, or its report.json.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another.")],
) -> None:
    """Show what differs between two saved runs, in their inputs and op by op."""
    from shardsim.report.comparison import comparison
    from shardsim.results.result import load_result

    Console().print(comparison(load_result(a).report, load_result(b).report))


def _prepare(workload: str, hardware: str | None, assignments: list[str] | None) -> "Agenda":
    from shardsim.simulation.run import prepare

    return prepare(workload, hardware, dict(map(parse_assignment, assignments or ())))


def _print_section(title: str, rows: Sequence[tuple[str, ...]]) -> None:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(Text(title, "bold"), table)
