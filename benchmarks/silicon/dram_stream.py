"""DRAM reads and writes from one core or many."""

from silicon.case import PRESETS, Case, number, transfer

# With dispatch moved off the grid, Blackhole's last column computes too.
_TWELVE_COLUMNS = {
    "extends": "blackhole_p150",
    "dense_cores": {"grid": [12, 10]},
    "floor_plan": {"dense_columns": [1, 2, 3, 4, 5, 6, 7, 12, 13, 14, 15, 16]},
}


def cases(rows: list[dict]) -> list[Case]:
    return [_case(row) for row in rows]


def _case(row: dict) -> Case:
    if row["statistic"] == "reported_bandwidth":
        return Case(row["id"], "dram_excluded", skipped="no sizes or cycles were published")
    unexplained = (row["chip"], row["direction"], row["txn_bytes"]) == ("wormhole", "write", "64")
    shape = " ".join(
        row[key]
        for key in ("chip", "direction", "bank_map", "addressing", "noc", "n_cores", "txns")
    )
    hardware = _TWELVE_COLUMNS if row["device_grid"] == "12x10" else PRESETS[row["chip"]]
    return Case(
        row["id"],
        "dram_excluded" if unexplained else "dram_streams",
        number(row.get("cycles")),
        row["chip"],
        shape,
        transfer(hardware, _scripts(row)),
        label=f"{shape} x {row['txn_bytes']} B",
    )


def _scripts(row: dict) -> list[dict]:
    columns, cores = int(row["device_grid"].split("x")[0]), int(row["n_cores"])
    channels = 12 if row["chip"] == "wormhole" else 8
    size, count = int(row["txn_bytes"]), int(row["txns"])

    def script(corners: list, rank: int, channel: int | str) -> dict:
        access = {"channel": channel, "bytes": size, "count": count, "pattern": "same"}
        if row["addressing"] == "sequential":
            access |= {"pattern": "sequential", "address": rank * size * count}
        return {"cores": corners, "noc": row["noc"], "steps": [{row["direction"]: access}]}

    if row["bank_map"] == "interleaved":  # each core's turn depends on its place in its script
        full_rows, rest = divmod(cores, columns)
        parts = [[[0, 0], [columns - 1, full_rows - 1]]] * (full_rows > 0)
        parts += [[[0, full_rows], [rest - 1, full_rows]]] * (rest > 0)
        return [script(corners, 0, "all") for corners in parts]
    spread = row["bank_map"] == "bank_per_core"
    return [script([i % columns, i // columns], i, i % channels * spread) for i in range(cores)]
