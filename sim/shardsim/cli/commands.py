"""The commands. Each imports what it needs when it runs, so that the others stay quick."""

import json
import re
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import oslex
import typer
from rich.console import Console
from rich.text import Text

from shardsim.cli.options import (
    FileFormat,
    FileKind,
    HardwareOption,
    JobsOption,
    NoPlotsOption,
    NoReplayOption,
    OutOption,
    SetOption,
    TimingOnlyOption,
    WorkloadArgument,
)
from shardsim.cli.printing import print_parts, print_section
from shardsim.cli.progress import showing_progress
from shardsim.config.errors import InputError
from shardsim.config.reading import parse_assignment, read_document
from shardsim.config.shipped import shipped
from shardsim.results.writing import check_folder, file_name, write_files

if TYPE_CHECKING:
    from shardsim.planning.graph import TaskGraph

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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
    out: OutOption = None,
    timing_only: TimingOnlyOption = False,
    no_plots: NoPlotsOption = False,
    trace: Annotated[bool, typer.Option("--trace", help="Write trace.json for Perfetto.")] = False,
    no_replay: NoReplayOption = False,
) -> None:
    """Run a workload, and write its reports and outputs."""
    from shardsim.report.result import Result
    from shardsim.report.summary import summary
    from shardsim.simulation.run import execute

    with showing_progress() as progress:
        graph = _prepare(workload, hardware, assignments)
        folder = _folder(out, graph.workload.name)
        result = Result(
            *execute(
                graph, timing_only=timing_only, trace=trace, replay=not no_replay, progress=progress
            )
        )
        progress("Writing", None)
        result.save(folder, plots=not no_plots)
    Console().print(summary(result.report), Text(f"Results are in {folder}"))


@app.command()
def check(
    workload: WorkloadArgument, hardware: HardwareOption = None, assignments: SetOption = None
) -> None:
    """Validate and plan a workload, without simulating it."""
    from shardsim.planning.graph import notes_of, warnings_of
    from shardsim.report.summary import chips, describe_settings, warning_lines

    graph = _prepare(workload, hardware, assignments)
    rounds = Counter(task.written_name for task in graph.nodes)
    firsts = {task.written_name: task for task in reversed(graph.nodes)}
    rows = []
    for name, count in rounds.items():
        task = firsts[name]
        kind = f"{count:,} x {task.op.op}" if task.repeat else task.op.op
        rows.append((name, kind, describe_settings(task.settings)))
    chip = graph.workload.hardware
    verdict = f"{graph.workload.name} is valid on {chips(chip.chips, chip.name)}"
    print_parts(warning_lines(warnings_of(graph)))
    print_section(verdict, rows)
    for note in notes_of(graph):
        print(f"Note: {note}")


@app.command("list")
def list_shipped() -> None:
    """List the shipped hardware presets, workloads and sweeps."""
    for title, files in (
        ("Hardware (--hw)", shipped("hw_configs")),
        ("Workloads", shipped("workloads")),
        ("Sweeps", shipped("workloads/sweeps")),
    ):
        print_section(
            title, [(name, read_document(path).data["description"]) for name, path in files.items()]
        )


@app.command()
def plot(
    report: Annotated[Path, typer.Argument(help="The folder of a run or a sweep, or its JSON.")],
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
    from shardsim.report.result import load_result
    from shardsim.results.sweep import SWEEP_FILE, SweepTable

    is_sweep = report.name == SWEEP_FILE or (report / SWEEP_FILE).is_file()
    subject = SweepTable.load(report) if is_sweep else load_result(report).report
    writers = plot_files(subject, kinds, file_format.value)
    folder = out or (report if report.is_dir() else report.parent)
    write_files(folder, writers)
    for name in writers:
        print(folder / name)


@app.command()
def explain(
    workload: WorkloadArgument,
    hardware: HardwareOption = None,
    assignments: SetOption = None,
    out: OutOption = None,
    timing_only: TimingOnlyOption = False,
    jobs: JobsOption = None,
    no_replay: NoReplayOption = False,
) -> None:
    """Rank what would make a workload faster, by simulating each change."""
    from shardsim.explore.explain import explain
    from shardsim.report.advice import advice

    with showing_progress() as progress:
        graph = _prepare(workload, hardware, assignments)
        try:
            folder = _folder(out, graph.workload.name)
            ending = f"The trials are kept in {folder}"
        except InputError as error:
            if out:
                raise
            folder, ending = None, f"No trial was kept: {error.problem}"  # the answer needs none
        explanation = explain(
            graph, folder, jobs, timing_only=timing_only, replay=not no_replay, progress=progress
        )
    print_parts([*advice(explanation), Text(f"\n{ending}")])


@app.command()
def compare(
    a: Annotated[Path, typer.Argument(metavar="A", help="A run's folder, or its report.json.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another.")],
) -> None:
    """Show what differs between two saved runs, in their inputs and op by op."""
    from shardsim.report.comparison import comparison
    from shardsim.report.result import load_result

    Console().print(comparison(load_result(a).report, load_result(b).report))


@app.command()
def sweep(
    file: Annotated[str, typer.Argument(metavar="SWEEP", help="A YAML file, or a shipped name.")],
    out: OutOption = None,
    jobs: JobsOption = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on a Dask cluster.")
    ] = None,
    no_plots: NoPlotsOption = False,
    no_replay: NoReplayOption = False,
) -> None:
    """Run a workload at many points of a design space. Run it again to go on where it stopped."""
    from shardsim.explore.sweeps.run import run_study
    from shardsim.explore.sweeps.study import Study
    from shardsim.report.sweep import sweep_summary

    with showing_progress() as progress:
        study = Study(file, replay=not no_replay)
        folder = _folder(out, study.keys.name)
        result = run_study(study, folder, jobs, scheduler, plots=not no_plots, progress=progress)
    print_parts([*sweep_summary(result), Text(f"Results are in {folder}")])
    raise typer.Exit(int(any(row["status"] == "failed" for row in result.rows)))


@app.command()
def tune(
    workload: WorkloadArgument,
    hardware: HardwareOption = None,
    assignments: SetOption = None,
    out: OutOption = None,
    max_error: Annotated[
        float | None,
        typer.Option(metavar="E", help="Tune fidelity too, within this relative L2 error."),
    ] = None,
    jobs: JobsOption = None,
    no_replay: NoReplayOption = False,
) -> None:
    """Find the fastest settings of each matmul, and id limits. Run it again to go on if stopped."""
    from shardsim.explore.tuning.run import tune_graph
    from shardsim.report.result import CALLS_FILE, TUNED_FILE
    from shardsim.report.tuning import tuning_summary

    with showing_progress() as progress:
        graph = _prepare(workload, hardware, assignments)
        folder = _folder(out, graph.workload.name)
        tuning = tune_graph(graph, max_error, folder, jobs, replay=not no_replay, progress=progress)
    print_parts([*tuning_summary(tuning), Text(f"\nThe tuned workload is {folder / TUNED_FILE}")])
    if tuning.ttnn_calls:
        print_parts([Text(f"Its calls for TT-NN are in {folder / CALLS_FILE}")])


@app.command("import")
def import_(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Its format is told by its content.")
    ],
    out: Annotated[Path, typer.Option(metavar="W.yaml", help="The workload to write.")],
    hardware: Annotated[
        str | None, typer.Option("--hw", metavar="H", help="A preset or a file, if not the file's.")
    ] = None,
    device: Annotated[
        int | None, typer.Option(metavar="N", help="Of a profile or a trace. [default: the lowest]")
    ] = None,
    signposts: Annotated[
        list[str] | None,
        typer.Option("--signpost", metavar="NAME", help="Start here; given again, stop there."),
    ] = None,
) -> None:
    """Make a workload from a TT-Metal profile or NoC trace, MLIR, a SCALE-Sim topology or data."""
    from shardsim.importers.draft import Selection
    from shardsim.importers.run import import_file
    from shardsim.report.importing import import_summary

    with showing_progress():
        imported = import_file(file, out, Selection(hardware, device, tuple(signposts or ())))
    print_parts(
        [
            *import_summary(imported),
            Text(f"Run it with: {oslex.join(['shardsim', 'run', str(out)])}"),
        ]
    )


@app.command()
def schema(
    kind: Annotated[FileKind | None, typer.Argument(help="[default: any of the three]")] = None,
) -> None:
    """Print the JSON Schema of workload, hardware and sweep files, for an editor."""
    from shardsim.schema import json_schema

    print(json.dumps(json_schema(kind and kind.value), indent=1))


def _folder(out: Path | None, name: str) -> Path:
    folder = out or Path("reports", file_name(re.sub(r"[^\w-]+", "_", name)[:100]) or "_")
    check_folder(folder)
    return folder


def _prepare(workload: str, hardware: str | None, assignments: list[str] | None) -> "TaskGraph":
    from shardsim.planning.passes import prepare

    return prepare(workload, hardware, dict(map(parse_assignment, assignments or ())))
