"""One resolved workload as a row's figures, and the key that says when those can be reused."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

import shardsim
from shardsim.config.errors import InputError
from shardsim.config.text import opened
from shardsim.hardware.spec import Hardware
from shardsim.results.records import Report, longest_first
from shardsim.results.sweep import TRAFFIC, Row
from shardsim.simulation.planner import plan_workload
from shardsim.simulation.run import execute
from shardsim.simulation.workload import Workload
from shardsim.tensors.files import matching_files


def evaluate(workload: Workload, values: bool) -> Row:
    """Never raises: a point that cannot run says why."""
    try:
        return _figures(execute(plan_workload(workload, {}), timing_only=not values).report)
    except InputError as error:
        return infeasible(error)
    except Exception as error:
        return crashed(error)


def infeasible(error: InputError) -> Row:
    # Without the file and line, which may have changed by the time that the point is reused.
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


def _figures(report: Report) -> Row:
    ops = report.ops.values()
    errors = [e for op in ops if op.error and (e := op.error.worst_relative) is not None]
    return {
        "status": "ok",
        "cycles": report.cycles,
        "time_ns": report.time_ns,
        **{name: sum(op[name] for op in ops) for name in TRAFFIC},
        "compute_utilization": _mean([c.utilization for c in report.cores.values() if c.kernels]),
        "dram_utilization": _mean([channel.utilization for channel in report.channels.values()]),
        "noc_utilization": max((link.utilization for link in report.links.values()), default=0),
        "energy_uj": report.energy_estimate.total_uj,
        "relative_error": max(errors, default=None),
        "bottleneck": report.ops[longest_first(report)[0]].bottleneck,
    }


def _mean(shares: list[float]) -> float:
    return round(sum(shares) / max(len(shares), 1), 4)


def data_files(workload: Workload) -> dict[str, list[Path]]:
    return {
        name: matching_files(spec.file, workload.document.folder_of(("tensors", name, "file")))
        for name, spec in workload.tensors.items()
        if spec.file is not None
    }


def file_digest(path: Path) -> str:
    with opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def model_version() -> str:
    """A digest of the source, so that even an edit between releases counts."""
    sources = sorted(Path(shardsim.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def key_of(workload: Workload, values: bool, digest: Callable[[Path], str]) -> str:
    inputs = [
        model_version(),
        values,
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
