"""One resolved workload as a row's figures, and the key that says when those can be reused."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from shardsim.config.errors import InputError
from shardsim.config.text import opened
from shardsim.hardware.spec import Hardware
from shardsim.planning.passes import plan
from shardsim.results.fields import Report, longest_first, ops_as_written
from shardsim.results.sweep import TRAFFIC, Row
from shardsim.simulation.run import execute
from shardsim.tensors.files import matching_files
from shardsim.workload.loading import Workload


class Job(NamedTuple):
    """A workload, and how to run it."""

    workload: Workload
    timing_only: bool
    replay: bool


def evaluate(job: Job) -> Row:
    """Returns a job's figures. It never raises: a point that cannot run says why."""
    try:
        run = execute(plan(job.workload), timing_only=job.timing_only, replay=job.replay)
        return row_of(run.report)
    except InputError as error:
        return infeasible(error)
    except Exception as error:
        return crashed(error)


def infeasible(error: InputError) -> Row:
    # The reason leaves out the file and line, which may have changed when the point is reused.
    reason = str(InputError(error.problem, error.fix, error.key)).replace("\n  ", "; ")
    return {"status": "infeasible", "reason": reason}


def crashed(error: BaseException) -> Row:
    return failed(f"{type(error).__name__}: {error}")


def failed(reason: str) -> Row:
    return {"status": "failed", "reason": reason}


def resources(hardware: Hardware) -> Row:
    dense, sparse, dram = hardware.dense_cores, hardware.sparse_cores, hardware.dram
    sparse_bytes = sparse.scratchpad_bytes + sparse.cache_bytes
    on_one_chip = {
        "dense_cores": dense.count,
        "sparse_cores": sparse.count,
        "sram_bytes": dense.count * dense.l1_bytes + sparse.count * sparse_bytes,
        "dram_gb_per_s": dram.channels * dram.channel_gb_per_s,
    }
    return {name: hardware.chips * amount for name, amount in on_one_chip.items()}


def row_of(report: Report) -> Row:
    ops, as_written = report.ops.values(), ops_as_written(report)
    errors = relative_errors(report)
    return {
        "status": "ok",
        "cycles": report.cycles,
        "time_ns": report.time_ns,
        **{name: sum(op[name] for op in ops) for name in TRAFFIC},
        "compute_utilization": _mean([c.utilization for c in report.cores.values() if c.kernels]),
        "dram_utilization": _mean([channel.utilization for channel in report.channels.values()]),
        "noc_utilization": max((link.utilization for link in report.links.values()), default=0),
        "energy_uj": report.energy_estimate.total_uj,
        "relative_error": max(errors.values(), default=None),
        "bottleneck": as_written[longest_first(as_written)[0]].bottleneck,
        "warnings": report.warnings,
        "errors": errors,
    }


def relative_errors(report: Report) -> dict[str, float]:
    """Returns the relative error of each op that has one."""
    worst = {name: op.error.worst_relative for name, op in report.ops.items() if op.error}
    return {name: error for name, error in worst.items() if error is not None}


def _mean(shares: list[float]) -> float:
    return round(sum(shares) / max(len(shares), 1), 4)


def data_files(workload: Workload) -> dict[str, list[Path]]:
    return {
        name: matching_files(spec.file, workload.locations.folder_of(("tensors", name, "file")))
        for name, spec in workload.tensors.items()
        if spec.file is not None
    }


def file_digest(path: Path) -> str:
    with opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def model_version() -> str:
    """Returns a digest of the source, so that even an edit between releases counts."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def key_of(job: Job, digest: Callable[[Path], str]) -> str:
    workload = job.workload
    inputs = [
        model_version(),
        job.timing_only,
        job.replay,
        workload.warnings,
        workload.foreign_times,
        workload.seed,
        workload.resident_inputs,
        workload.hardware.model_dump(),
        *(
            {name: each.model_dump(exclude_unset=True) for name, each in part.items()}
            for part in (workload.tensors, workload.ops)
        ),
        {name: list(map(digest, paths)) for name, paths in data_files(workload).items()},
    ]
    text = json.dumps(inputs, default=lambda array: array.tolist())
    return hashlib.sha256(text.encode()).hexdigest()[:32]
