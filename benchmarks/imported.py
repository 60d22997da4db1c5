"""Imports the public profiles and traces as a user would, and publishes how far off they run."""

import tempfile
from pathlib import Path
from statistics import fmean

import scoring
import shardsim
from shardsim.importers.draft import Selection
from shardsim.importers.run import import_file
from shardsim.results.fields import Report
from silicon import DEFAULT_FOLDER


def run_imported(file: Path) -> Report:
    hardware = "blackhole_p100" if "p100" in file.name else None
    with tempfile.TemporaryDirectory() as folder:
        import_file(file, Path(folder, "w.yaml"), Selection(hardware))
        # Each op is compared with its own measurement, so each is simulated.
        return shardsim.simulate(Path(folder, "w.yaml"), timing_only=True, replay=False).report


def row(label: str, files: list[Path]) -> tuple:
    ops = [op for file in files for op in run_imported(file).ops.values()]
    modelled = [op for op in ops if op.measured_ns]
    total_ns = sum(op.measured_ns or op.time_ns for op in ops)
    share = sum(op.measured_ns for op in modelled) / total_ns
    error = fmean(abs(op.time_ns / op.measured_ns - 1) for op in modelled)
    return label, f"{len(modelled):,} of {len(ops):,}", f"{share:.1%}", f"{error:.1%}"


if __name__ == "__main__":
    rows = [row(f"`{file.stem}`", [file]) for file in sorted(DEFAULT_FOLDER.glob("profiler/*.csv"))]
    rows.append(row("NoC traces", sorted(DEFAULT_FOLDER.glob("noc_traces/*.json"))))
    table = scoring.markdown(
        ("File", "Ops modelled", "Their share of the time", "Their error"), rows
    )
    scoring.replace_section(scoring.PAGE, "imported", table)
    print(table)
