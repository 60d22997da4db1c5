"""The gather rate of one TPU sparse core, in nanoseconds for each row.

The timings include host dispatch, so each chip gives one figure: the slope between its two longest
gathers from one table, or the time per row of its only one. The simulated gather draws from so
large a table that dedup saves nothing.
"""

from silicon.case import Case, number

_IDS = 65_536


def cases(rows: list[dict]) -> list[Case]:
    rates = {}
    for chip in ("v5p", "7x"):
        wanted = ("A", chip, "sparsecore", "gather")
        gathers = [
            r for r in rows if (r["grade"], r["chip"], r["engine"], r["operation"]) == wanted
        ]
        if gathers:
            longest = max(gathers, key=lambda row: int(row["num_ids"]))
            rates[longest["id"]] = _case(longest, gathers)
    reason = "only the rate of each chip's longest sparse-core gather is compared"
    return [rates.get(row["id"]) or Case(row["id"], "tpu_excluded", skipped=reason) for row in rows]


def _case(row: dict, gathers: list[dict]) -> Case:
    alike = [
        r
        for r in gathers
        if r is not row and all(r[k] == row[k] for k in ("table_rows", "width", "chained"))
    ]
    shorter = max(alike, key=lambda r: int(r["num_ids"]), default={"num_ids": 0, "time_us": "0"})
    measured = None
    if number(row.get("time_us")) is not None:
        extra_us = float(row["time_us"]) - float(shorter["time_us"])
        measured = 1000 * extra_us / (int(row["num_ids"]) - int(shorter["num_ids"]))
    workload = {
        "hardware": {"extends": f"tpu_{row['chip']}", "sparse_cores": {"count": 1}},
        "tensors": {
            "ids": {"shape": [_IDS], "fill": {"high": 2**24}},
            "table": {"shape": [2**24, row["width"]], "dtype": row["dtype"]},
        },
        "ops": {"op": {"op": "embedding", "input": "ids", "weight": "table"}},
    }
    chip = f"tpu_{row['chip']}"
    return Case(
        row["id"],
        "tpu_gather",
        measured,
        chip,
        chip,
        workload,
        _ns_per_row,
        label=chip,
    )


def _ns_per_row(result) -> float:
    return result.time_ns / _IDS
