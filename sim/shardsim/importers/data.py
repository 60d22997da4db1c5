"""Imports arrays, or ids as text. Data names no ops, so each array gets the likeliest one."""

from pathlib import Path

from shardsim.config.errors import InputError
from shardsim.importers.draft import Draft, Entry, Keys, Selection, Value
from shardsim.tensors.dtypes import Array
from shardsim.tensors.files import DataFile, open_data

FORMAT = "file of tensor data"

_GROUPINGS = ("offsets", "row_splits")
_NOT_IDS = (*_GROUPINGS, "lengths")


def read(path: Path, selection: Selection) -> Draft:
    """Returns a draft with an entry for each array, except those that group another's ids."""
    file = open_data(path)
    draft = Draft(FORMAT, selection.hardware or "reference")
    draft.notes.append("The file holds only data: these ops are a first guess, for you to edit.")
    draft.data_warnings += file.warnings
    used_up = _GROUPINGS if file.row_splits is not None else ()
    draft.entries = [_entry(draft, file, name) for name in file.arrays if name not in used_up]
    operands = {value.name for entry in draft.entries for value in entry.operands}
    groupings = {f"{name}_out" for name in operands.intersection(_GROUPINGS)}
    draft.entries = [entry for entry in draft.entries if entry.output.name not in groupings]
    return draft


def _entry(draft: Draft, file: DataFile, name: str) -> Entry:
    """Guesses an array's op: a lookup for integers, or a matmul for a matrix of floats."""
    given = _value(file, name)
    entry = Entry("array", str(file.path), Value(f"{given.name}_out"))
    try:
        array = file.read(name)
    except InputError as error:
        if len(file.arrays) == 1:
            raise
        entry.leave_out(f"'{name}' cannot be read; {error.fix}")
        return entry
    entry.source = f"{array.ndim}-axis {array.dtype} array"
    is_ids = array.dtype.kind in "iu" and array.ndim in (1, 2) and array.size
    if is_ids and array.min() < 0:
        entry.leave_out("ids cannot be negative")
    elif is_ids and name not in _NOT_IDS:
        entry.op = _lookup(draft, file, given, array)
    elif array.dtype.kind not in "iub" and array.ndim == 2:
        draft.params["batch"] = 32
        lhs = Value(f"{given.name}_in", {"shape": ["batch", array.shape[1]]})
        lhs.keys["dtype"] = "bf16" if array.itemsize < 4 else "f32"
        # A linear layer's weights are stored with a row for each output.
        entry.op = {"op": "matmul", "lhs": lhs, "rhs": given, "indexing_maps": "mk,nk->mn"}
    else:
        entry.leave_out("no op is guessed for it")
    return entry


def _value(file: DataFile, name: str) -> Value:
    key = None if name == file.main else name
    return Value(name or file.path.stem, {"file": str(file.path), "key": key})


def _lookup(draft: Draft, file: DataFile, ids: Value, array: Array) -> Keys:
    """Returns an `embedding_bag` if the ids are grouped into samples, or else an `embedding`."""
    draft.params["width"] = 128
    table = Value(f"{ids.name}_table", {"shape": [int(array.max()) + 1, "width"], "dtype": "bf16"})
    op = {"op": "embedding_bag", "table": table, "ids": ids}
    if array.ndim == 2:
        return op
    if file.row_splits is None:
        if key := next((name for name in _GROUPINGS if name in file.arrays), None):
            return op | {key: _value(file, key)}
    elif len(file.row_splits) != array.size + 1:  # the lines do not hold one id each
        return op
    return {"op": "embedding", "input": ids, "weight": table}
