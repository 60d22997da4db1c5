"""How the time to load and plan a workload grows with its ops, each of them written out."""

from collections.abc import Iterator
from functools import partial

from shardsim.planning.passes import prepare
from speed.measuring import Figure, in_turns

SQUARE = {"shape": [64, 64], "dtype": "bf16"}


def chain(ops: int) -> dict:
    names = ["x", *(f"y{number}" for number in range(ops))]
    matmuls = {
        name: {"op": "matmul", "lhs": names[at], "rhs": "w"} for at, name in enumerate(names[1:])
    }
    return {"tensors": {"x": SQUARE, "w": SQUARE}, "ops": matmuls}


def own_inputs(ops: int) -> dict:
    relus = {f"y{n}": {"op": "elementwise", "fn": "relu", "inputs": [f"x{n}"]} for n in range(ops)}
    return {"tensors": {f"x{n}": SQUARE for n in range(ops)}, "ops": relus}


def training(steps: int) -> dict:
    tensors, ops = {"table": {"shape": [1000, 32]}, "grad": {"shape": [64, 32]}}, {}
    for step in range(steps):
        tensors[f"ids{step}"] = {"shape": [64, 4], "dtype": "i32"}
        ops[f"bag{step}"] = {"op": "embedding_bag", "table": "table", "ids": f"ids{step}"}
        ops[f"update{step}"] = {
            "op": "embedding_update",
            "lookup": f"bag{step}",
            "grad": "grad",
            "optimizer": {"kind": "sgd", "learning_rate": 0.1},
        }
    return {"tensors": tensors, "ops": ops}


def _planning_s(small: dict, large: dict) -> tuple[float, float]:
    """Returns the time to plan each of two workloads.

    Ten small ones are timed at once, since a short measurement is likelier than a long one to miss
    the host's other work.
    """
    ten_small_s, large_s = in_turns(
        lambda: [prepare(small) for _ in range(10)], partial(prepare, large), turns=7
    )
    return ten_small_s / 10, large_s


def figures() -> Iterator[Figure]:
    for what, workload, few in (
        ("ops in a chain", chain, 300),
        ("ops with their own inputs", own_inputs, 300),
        ("training steps on one table", training, 20),
    ):
        few_s, many_s = _planning_s(workload(few), workload(10 * few))
        detail = f"{many_s:.2f} s against {few_s:.2f} s"
        yield Figure(f"Planning {10 * few:,} {what}, over {few}", many_s / few_s, None, 12, detail)
