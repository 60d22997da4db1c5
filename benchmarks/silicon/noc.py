"""L1-to-L1 transfers."""

import statistics

from silicon.case import PRESETS, Case, number, transfer


def cases(rows: list[dict]) -> list[Case]:
    return [_case(row) for row in rows]


def _case(row: dict) -> Case:
    keys = {
        "cores": _corners(row["target_rect"]),
        "bytes": row["txn_bytes"],
        "count": row["txns"],
        "loopback": row["includes_self"] == "1",
    }
    step, family = {row["direction"]: keys}, "noc_unicast"
    if row["mechanism"] != "unicast":
        step = {"multicast": keys | {"linked": row["mechanism"] == "multicast_linked"}}
        family = "noc_multicast"
    script = {"cores": _corners(row["issuer_rect"]), "noc": row["noc"], "steps": [step]}
    shape = " ".join(
        row[key] for key in ("chip", "pattern", "mechanism", "issuer_rect", "target_rect", "txns")
    )
    return Case(
        row["id"],
        family if row["n_issuers"] == "1" else "noc_many_issuers",
        number(row.get("cycles")),
        row["chip"],
        shape,
        transfer(PRESETS[row["chip"]], [script]),
        _median_core_cycles,
        label=f"{shape} x {row['txn_bytes']} B",
    )


def _corners(rectangle: str) -> list[list[int]]:
    x, y, width, height = map(int, rectangle.split(":"))
    return [[x, y], [x + width - 1, y + height - 1]]


def _median_core_cycles(result) -> float:
    cores = result.report.cores.values()
    return statistics.median(result.cycles - core.idle_cycles for core in cores if core.kernels)
