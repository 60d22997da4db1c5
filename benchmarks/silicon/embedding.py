"""Forward lookups on Tenstorrent's dense cores. No source gives the ids, so they are uniform."""

from silicon.case import PRESETS, Case, number, op_time_ns

_ASSUMED_TABLE_ROWS = 250_000
_PAGES = {"tile": "tiles", "row_major": "rows", "": None}
_EXCLUDED = {"emb0013"}  # part of a model split over four chips, with its layout inferred


def cases(rows: list[dict]) -> list[Case]:
    return [_case(row) for row in rows]


def _case(row: dict) -> Case:
    ids = {
        "shape": [1, row["n_indices"]],
        "dtype": row["index_dtype"],
        "memory": {"pages": _PAGES[row["index_layout"]]},
    }
    table = {
        "shape": [row["table_rows"] or _ASSUMED_TABLE_ROWS, row["dim"]],
        "dtype": row["table_dtype"],
    }
    memory = {
        "buffer": row["out_mem"].partition("_")[0] or None,
        "pages": _PAGES[row["out_layout"]],
    }
    op = {"op": "embedding", "input": "ids", "weight": "table", "memory": memory}
    excluded = row["id"] in _EXCLUDED or row["complete"].startswith("no")
    shape = f"{row['chip']} {row['n_indices']} x {row['dim']}"
    return Case(
        row["id"],
        "embedding_excluded" if excluded else "embedding",
        number(row.get("time_ns")),
        row["chip"],
        shape,
        {
            "hardware": PRESETS[row["chip"]],
            "tensors": {"ids": ids, "table": table},
            "ops": {"op": op},
        },
        op_time_ns,
        label=f"{shape} to {row['out_mem']}",
    )
