"""Imports SCALE-Sim's topologies, in which each row is a layer: a GEMM, or a convolution."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from shardsim.config.errors import InputError
from shardsim.config.integers import ceil_div
from shardsim.config.tables import Row, find_table, is_total, may_be_summary, missing_cells
from shardsim.importers.draft import Draft, Entry, Selection, Value

FORMAT = "SCALE-Sim topology"

_GEMM = ("m", "n", "k")
# A heading only has to start like one of these, since files say both "Stride" and "Strides".
_CONVOLUTION = ("ifmap h", "ifmap w", "filter h", "filter w", "channel", "num filter", "stride")
_BATCH = ("batch", "batches", "batch size", "batch_size", "batchsize")
_UNREAD = re.compile(r"b|count|heads|groups?|repeats?|times|dilation|pad(s|ding)?")


class _Sizes(NamedTuple):
    batch: int
    m: int
    n: int
    k: int


def read(text: str, source: str, selection: Selection) -> Draft | None:
    """Returns the draft of a topology, or None if the text is not one."""
    rows = find_table(text, source, lambda headings: _is_gemm(headings) or _is_conv(headings))
    if rows is None:
        return None
    draft = Draft(FORMAT, selection.hardware or "reference")
    draft.notes.append("A topology gives no dtypes, so bf16 is assumed.")
    layers = _without_totals(rows, draft)
    draft.entries = list(map(_entry, layers))
    draft.warnings += [*missing_cells(layers), *_unread_columns(layers), *_split_sizes(layers)]
    if any(entry.source == "convolution" for entry in draft.entries):
        draft.notes.append(
            "Each convolution runs as its im2col matmul; the time to build that matrix is left out."
        )
    if depthwise := sum(_is_depthwise(row) for row in layers):
        draft.notes.append(f"Layers with DP in their names, which run as depthwise: {depthwise}.")
    if sparse := sum(_is_sparse(row) for row in layers):
        draft.notes.append(
            f"N:M sparsity is not modelled. Sparse layers that run as dense: {sparse}."
        )
    return draft


def _is_gemm(headings: list[str]) -> bool:
    return set(_GEMM) <= set(headings)


def _is_conv(headings: list[str]) -> bool:
    return any(heading.startswith("ifmap ") for heading in headings)


def _size_headings(row: Row) -> list[str]:
    """Returns the headings of the columns that give a layer's sizes."""
    headings = list(row.cells)
    if _is_gemm(headings):
        return [heading for heading in headings if heading in (*_GEMM, *_BATCH)]
    return [
        heading for heading in headings if heading.startswith(_CONVOLUTION) or heading in _BATCH
    ]


def _other_cells(row: Row) -> list[str]:
    """Returns the row's cells other than its sizes, the first of which is the layer's name.

    A cell with no heading comes last, since that is how pandas writes its index.
    """
    sizes = _size_headings(row)
    headings = [heading for heading in row.cells if heading not in sizes]
    return [row[heading] for heading in sorted(headings, key=lambda each: each == "")] or [""]


def _name(row: Row) -> str:
    return _other_cells(row)[0]


def _without_totals(rows: list[Row], draft: Draft) -> list[Row]:
    """Leaves out the rows that a spreadsheet's user has added to sum up the others."""
    layers: list[Row] = []
    for row in rows:
        name = _name(row)
        is_labelled = may_be_summary(name) if name else any(map(_name, layers))
        if is_total(name) or (is_labelled and len(layers) > 1 and _sums_up(row, layers)):
            draft.notes.append(f"The row at {row.place} is a total, so it is no layer.")
            continue
        is_last = row is rows[-1] and len(layers) > 1
        if (is_labelled and name) or (is_last and _sums_up(row, layers)):
            draft.warnings.append(
                f"{row.place}: this row was read as a layer; if it sums up the others, remove it."
            )
        layers.append(row)
    return layers


def _sums_up(row: Row, above: list[Row]) -> bool:
    """Returns whether each size that the row gives is the sum of its column."""
    given = [heading for heading in _size_headings(row) if row[heading]]
    return all(row.number(h) == sum(each.number(h) or 0 for each in above) for h in given)


def _entry(row: Row) -> Entry:
    is_gemm = _is_gemm(list(row.cells))
    batch = next((row.count(h) for h in _BATCH if row.number(h) is not None), 1)
    sizes = _Sizes(batch, *map(row.count, _GEMM)) if is_gemm else _im2col(row, batch)
    name = _name(row) or "layer"
    batches = [sizes.batch] if sizes.batch > 1 else []
    op = {
        "op": "matmul",
        "lhs": Value(f"{name}_lhs", {"shape": [*batches, sizes.m, sizes.k], "dtype": "bf16"}),
        "rhs": Value(f"{name}_rhs", {"shape": [*batches, sizes.k, sizes.n], "dtype": "bf16"}),
        "indexing_maps": "bmk,bkn->bmn" if batches else None,
    }
    return Entry("GEMM" if is_gemm else "convolution", row.place, Value(name), op)


def _im2col(row: Row, images: int) -> _Sizes:
    """Returns the matmul with a row for each output pixel, and a column for each filter."""

    def size(start: str) -> int:
        return row.count(next((h for h in row.cells if h.startswith(start)), start))

    pixels, window = images, 1
    for axis in "hw":
        ifmap, taps = size(f"ifmap {axis}"), size(f"filter {axis}")
        if taps > ifmap:
            problem = f"a filter of {taps} does not fit in an IFMAP of {ifmap}"
            raise InputError(problem, "give the IFMAP's size with its padding", place=row.place)
        own = f"stride {axis}"
        stride = size(own if any(h.startswith(own) for h in row.cells) else "stride")
        pixels *= ceil_div(ifmap - taps, stride) + 1  # SCALE-Sim counts a window that overhangs
        window *= taps
    if _is_depthwise(row):
        return _Sizes(size("channel"), pixels, size("num filter"), window)
    return _Sizes(1, pixels, size("num filter"), window * size("channel"))


def _is_depthwise(row: Row) -> bool:
    """Returns whether a layer has SCALE-Sim's mark of a convolution whose channels stay apart."""
    return not _is_gemm(list(row.cells)) and "DP" in _name(row)


def _unread_columns(rows: list[Row]) -> Iterator[str]:
    """Yields a warning for each column that would change the work, but has no effect."""
    for heading in rows[0].cells if rows else ():
        neutral = ("", "0") if heading.startswith("pad") else ("", "0", "1")
        if _UNREAD.fullmatch(heading) and any(row[heading] not in neutral for row in rows):
            yield f"{rows[0].place}: the column '{heading}' was not read; SCALE-Sim has none such."


def _split_sizes(rows: list[Row]) -> Iterator[str]:
    """Yields a warning for the first row in which a thousands separator may have changed a size."""
    for row in rows:
        cells = [row[heading] for heading in _size_headings(row)]
        pointed = [cell for cell in cells if re.fullmatch(r"\d{1,3}\.000", cell)]
        # SCALE-Sim's headers end in a comma, which leaves room for one cell too many.
        has_extra = list(row.cells)[-1] == "" and row[""].isdecimal()
        if has_extra or (pointed and any(map(str.isdecimal, cells))):
            sizes = ", ".join(f"{row.number(heading)}" for heading in _size_headings(row))
            yield f"{row.place}: the sizes were read as {sizes}; remove any thousands separators."
            return


def _is_sparse(row: Row) -> bool:
    ratios = (re.fullmatch(r"(\d+):(\d+)", cell) for cell in _other_cells(row)[1:])
    return any(ratio and ratio[1] != ratio[2] for ratio in ratios)
