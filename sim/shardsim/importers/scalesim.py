"""Imports SCALE-Sim's GEMM topology: each row has a layer's name, M, N, K and perhaps sparsity."""

import re

from shardsim.config.errors import InputError
from shardsim.config.tables import Row, find_table
from shardsim.importers.draft import Draft, Entry, Selection, Value

FORMAT = "SCALE-Sim topology"


def read(text: str, source: str, selection: Selection) -> Draft | None:
    """Returns the draft of a GEMM topology, or None if the text is not a topology."""
    rows = find_table(text, source, lambda headings: {"m", "n", "k"} <= set(headings))
    if rows is None:
        if find_table(text, source, lambda headings: "ifmap height" in headings) is not None:
            fix = "give a GEMM topology, with the columns Layer, M, N and K"
            raise InputError("this topology is of convolutions", fix, place=source)
        return None
    draft = Draft(FORMAT, selection.hardware or "reference", list(map(_entry, rows)))
    draft.notes.append("A topology gives no dtypes, so bf16 is assumed.")
    if sparse := sum(_is_sparse(row) for row in rows):
        draft.notes.append(
            f"N:M sparsity is not modelled. Sparse layers that run as dense: {sparse}."
        )
    return draft


def _entry(row: Row) -> Entry:
    m, n, k = (row.count(loop) for loop in "mnk")
    name = _other_cells(row)[0] or "layer"
    op = {
        "op": "matmul",
        "lhs": Value(f"{name}_lhs", {"shape": [m, k], "dtype": "bf16"}),
        "rhs": Value(f"{name}_rhs", {"shape": [k, n], "dtype": "bf16"}),
    }
    return Entry("GEMM", row.place, Value(name), op)


def _other_cells(row: Row) -> list[str]:
    """Returns the row's cells other than M, N and K, the first of which is the layer's name.

    A cell with no heading comes last, since that is how pandas writes its index.
    """
    headings = [heading for heading in row.cells if heading not in ("m", "n", "k")]
    headings.sort(key=lambda heading: heading == "")
    return [row[heading] for heading in headings] or [""]


def _is_sparse(row: Row) -> bool:
    ratios = (re.fullmatch(r"(\d+):(\d+)", cell) for cell in _other_cells(row)[1:])
    return any(ratio and ratio[1] != ratio[2] for ratio in ratios)
