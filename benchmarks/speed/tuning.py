"""What tuning costs, and how near the defaults come to it on chips that do not run TT-NN."""

import math
import random
from collections.abc import Iterator
from functools import partial
from statistics import fmean

import shardsim
from speed.measuring import Figure, in_turns, matmul

CHIPS = {
    "`reference`": "reference",
    "`tpu_v6e`": "tpu_v6e",
    "a 12x6 torus with 512 KiB cores": {
        "extends": "reference",
        "dense_cores": {"grid": [12, 6], "l1_bytes": "512 KiB", "macs_per_cycle": 1024},
        "noc": {"topology": "torus", "flit_bytes": 64},
    },
}
SHAPES = 40


def random_matmul(generator: random.Random, hardware: str | dict, largest: int = 4096) -> dict:
    """Sizes are spread evenly in the logarithm. A third have batches of lhs, a third of both."""

    def size(least: int, most: int) -> int:
        return round(math.exp(generator.uniform(math.log(least), math.log(most))))

    batched = generator.choice(((), ("a",), ("a", "b")))
    workload = matmul(hardware, *(size(16, largest // (4 if batched else 1)) for _ in "mkn"))
    batch = size(2, 64)
    for name in batched:
        workload["tensors"][name]["shape"].insert(0, batch)
    return workload


def figures() -> Iterator[Figure]:
    decodes = {
        "`llama_decode_matmul`": "llama_decode_matmul",
        "32x4096x4096 with every setting open": matmul("wormhole_n150", 32, 4096, 4096, "bfp8"),
    }
    for name, workload in decodes.items():
        run = partial(shardsim.simulate, workload, timing_only=True)
        run_s, tune_s = in_turns(run, partial(shardsim.tune, workload), turns=3)
        detail = f"{tune_s:.2f} s against {run_s:.2f} s"
        yield Figure(f"Tuning {name}, over one run", tune_s / run_s, most=15, detail=detail)
    for name, hardware in CHIPS.items():
        generator = random.Random(0)
        tunings = (shardsim.tune(random_matmul(generator, hardware)) for _ in range(SHAPES))
        losses = [100 * (each.before.time_ns / each.after.time_ns - 1) for each in tunings]
        work = f"A matmul's default on {name}, behind `tune`'s best"
        yield Figure(f"{work}: on average", fmean(losses), most=25, unit="%")
        yield Figure(f"{work}: at worst", max(losses), most=60, unit="%")
