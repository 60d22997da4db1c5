"""Runs with values, against NumPy generating the operands and multiplying them once in f32."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import shardsim
from speed.measuring import Figure, cpu_s, matmul

CASES = (
    ("wormhole_n150", (32, 4096, 14336), "bfp8", {"program": "dram_sharded", "fidelity": "hifi2"}),
    ("blackhole_p150", (4096, 4096, 4096), "bf16", {}),
)


def plain_numpy(m: int, k: int, n: int) -> np.ndarray:
    random = np.random.default_rng(0)
    return random.random((m, k), np.float32) @ random.random((k, n), np.float32)


def figures() -> Iterator[Figure]:
    for hardware, sizes, dtype, keys in CASES:
        workload = matmul(hardware, *sizes, dtype, **keys)
        ours_s = cpu_s(lambda workload=workload: shardsim.simulate(workload).outputs["c"], 3)
        theirs_s = cpu_s(partial(plain_numpy, *sizes), 3)
        work = f"{'x'.join(map(str, sizes))} {dtype} with values, over NumPy's time"
        yield Figure(work, ours_s / theirs_s, None, 5, f"{ours_s:.2f} s against {theirs_s:.2f} s")
