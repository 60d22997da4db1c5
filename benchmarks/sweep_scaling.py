"""The rate of a 200-point sweep on one worker and on two, start-up included."""

import tempfile
import time

import shardsim

TARGET_RATIO = 1.7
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
    print(f"{jobs} worker(s): {rate:.2f} points/s")
    return rate


if __name__ == "__main__":
    shardsim.simulate("csr_lookup")  # so that the packet loop is compiled
    one = points_per_s(1)
    print(f"ratio {points_per_s(2) / one:.2f} (target {TARGET_RATIO})")
