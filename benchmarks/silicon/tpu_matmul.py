"""Matmuls on one TPU device, with operands in HBM and every setting left to Shardsim."""

from functools import partial

import shardsim
from silicon.case import Case, number, op_time_ns

# A 7x device is half of a chip.
_HALF_OF_7X = {"extends": "tpu_7x", "dense_cores": {"grid": [1, 1]}, "dram": {"channels": 32}}
_DEVICES = {"v6e": "tpu_v6e", "7x": _HALF_OF_7X}


def cases(rows: list[dict]) -> list[Case]:
    return [_case(row) for row in rows]


def _case(row: dict) -> Case:
    m, k, n = (int(row[key]) for key in "MKN")
    size, chip, dtype = f"{m}x{k}x{n}", f"tpu_{row['chip']}", row["dtype"]
    workload = {
        "hardware": _DEVICES.get(row["chip"], chip),
        "tensors": {"a": {"shape": [m, k], "dtype": dtype}, "b": {"shape": [k, n], "dtype": dtype}},
        "ops": {"op": {"op": "matmul", "lhs": "a", "rhs": "b"}},
    }
    family, measured, figure = "tpu_matmul", number(row.get("time_ns")), op_time_ns
    if row["timing"] == "rate_only":
        family, measured, figure = (
            "tpu_rates",
            number(row.get("tflops")),
            partial(_tflops, m * k * n),
        )
    label = f"{chip} {size}"
    return Case(row["id"], family, measured, chip, label, workload, figure, label=label)


def _tflops(multiply_adds: int, result: shardsim.Result) -> float:
    return 2 * multiply_adds / op_time_ns(result) / 1000
