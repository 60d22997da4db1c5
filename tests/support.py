"""Short ways to build and run small workloads."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import yaml

import shardsim
from shardsim.importers.draft import Selection
from shardsim.importers.run import import_file

FLIT, HOP, PORT = 32, 3, 2

# Round numbers and no software costs, so that cycles can be worked out by hand. At 1 GHz a cycle
# is a nanosecond. The one DRAM port is at node (0, 2), and dense core (x, y) is at (x + 1, y).
PLAIN = {
    "dense_cores": {"grid": [4, 4]},
    "noc": {
        "flit_bytes": FLIT,
        "hop_cycles": HOP,
        "port_cycles": PORT,
        "l1_latency_cycles": 0,
        "reserve_hop_cycles": 0,
    },
    "dram": {
        "channels": 1,
        "channel_gb_per_s": 32,
        "banks": 4,
        "row_bytes": 1024,
        "activate_ns": 10,
        "precharge_ns": 12,
        "row_open_ns": 0,
        "write_recovery_ns": 0,
        "activate_gap_ns": 0,
        "refresh_ns": 0,
        "read_latency_ns": 0,
        "write_latency_ns": 0,
        "read_gap_ns": 0,
        "write_gap_ns": 0,
    },
}


def run_op(op, hardware="reference", *, tensors=None, data=None, **options):
    """Runs one op, called `y`."""
    workload = {"tensors": tensors or {}, "ops": {"y": op}}
    return shardsim.simulate(workload, hardware, tensors=data, **options)


def script(cores, *steps, **keys):
    return {"cores": cores, "steps": list(steps), "issue_cycles": 0} | keys


# A workload that takes a + b cycles.
WAITING = {
    "hardware": PLAIN,
    "params": {"a": 1, "b": 1},
    "ops": {"y": {"op": "transfer", "scripts": [script([0, 0], {"delay": "a + b"})]}},
}


def run_scripts(*scripts, hardware=PLAIN, **overrides):
    """Overrides are hardware keys, with `__` for a dot."""
    dotted = {f"hardware.{key.replace('__', '.')}": value for key, value in overrides.items()}
    return run_op({"op": "transfer", "scripts": list(scripts)}, hardware, overrides=dotted).report


def refusal(function, *arguments, **options):
    """The text of the error that a call must raise."""
    with pytest.raises(shardsim.InputError) as caught:
        function(*arguments, **options)
    assert caught.value.fix
    return str(caught.value)


def small_integers(seed, *shape):
    """Floats whose sums and products are exact in bf16 for short K, and in f32 for any."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float32)


def bf16(values):
    return np.asarray(values, np.float32).astype(ml_dtypes.bfloat16).astype(np.float32)


def load_case(path):
    with np.load(path) as case:
        return {key: case[key].item() if case[key].ndim == 0 else case[key] for key in case}


def assert_matches(got, case):
    """By a golden case's own rule: equal integers, and floats within its bound for each cell."""
    expected = case["expected"]
    assert got.shape == expected.shape
    finite = np.isfinite(expected) & (expected.dtype.kind == "f")
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    assert (abs(got[finite].astype(np.float64) - expected[finite]) <= case["atol"][finite]).all()


FILES = Path(__file__).parent / "importers/files"


def imported(folder, source, encoding="utf-8", **selection):
    """Imports a file, or text, to `w.yaml`. Returns that file's data, and the tallies by source."""
    if isinstance(source, str):
        (folder / "given").write_bytes(source.encode(encoding))
    file = folder / "given" if isinstance(source, str) else source
    tallies = import_file(file, folder / "w.yaml", Selection(**selection)).tallies
    data = yaml.safe_load((folder / "w.yaml").read_bytes())
    return data, {(tally.source, tally.becomes): tally for tally in tallies}
