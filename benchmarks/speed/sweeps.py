"""The rate of a 200-point sweep on one worker and on two, start-up included."""

import tempfile
import time
from collections.abc import Iterator

import shardsim
from speed.measuring import Figure

SWEEP = {
    "workload": "llama_decode_matmul",
    "axes": {
        "ops.up.program.in0_block_w": [1, 2, 4, 8],
        "ops.up.fidelity": ["lofi", "hifi2"],
        "hardware.dram.channel_gb_per_s": {"from": 16, "to": 32, "step": 4},
        "hardware.clock_mhz": {"from": 800, "to": 1200, "step": 100},
    },
}


def points_per_s(jobs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start_s = time.perf_counter()
        rows = shardsim.sweep(SWEEP, out=folder, jobs=jobs).rows
        rate = len(rows) / (time.perf_counter() - start_s)
    assert all(row["status"] == "ok" for row in rows)
    return rate


def figures() -> Iterator[Figure]:
    one, two = points_per_s(1), points_per_s(2)
    detail = f"{two:.1f} points/s against {one:.1f}"
    yield Figure(
        "A sweep on two workers against one, by the wall clock", two / one, 1.7, None, detail
    )
