"""Counts the values that a conversion destroys, as opposed to those that it only rounds."""

from typing import NamedTuple

import numpy as np

from shardsim.tensors.dtypes import Array, DTypeName, is_block_float, is_integer
from shardsim.tensors.values import chunks

# Any large tensor has a few values too small for its dtype, and a block float has many by design.
_USUAL_ZEROED_SHARE, _USUAL_ZEROED_SHARE_IN_BLOCKS = 0.01, 0.5


class Loss(NamedTuple):
    """Holds how many values were destroyed, and what became of them."""

    destroyed: int
    fate: str


def loss(before: Array, after: Array, dtype: DTypeName, *, exact: bool) -> Loss | None:
    """Compares values with their conversion to `dtype`. If `exact`, any change is a loss."""
    if before.dtype == after.dtype and not is_block_float(dtype):
        return None
    changed = overflowed = zeroed = 0
    before, after = before.reshape(-1), after.reshape(-1)
    for chunk in chunks(before.size, 1):
        old, new = before[chunk], after[chunk]
        new = new if is_integer(dtype) or dtype == "f64" else new.astype(np.float32)
        if exact:
            changed += int(np.count_nonzero((old != new) & (old == old)))
        else:
            overflowed += int(np.count_nonzero(np.isfinite(old) & ~np.isfinite(new)))
            zeroed += int(np.count_nonzero((old != 0) & (new == 0)))
    if changed:
        is_cut = is_integer(dtype) and before.dtype.kind not in "iu"
        return Loss(changed, "lost their fractions" if is_cut else "became other numbers")
    is_coarse = is_block_float(dtype) or is_integer(dtype)
    usual = _USUAL_ZEROED_SHARE_IN_BLOCKS if is_coarse else _USUAL_ZEROED_SHARE
    fates = {"infinite": overflowed, "0": zeroed if zeroed > usual * before.size else 0}
    if not any(fates.values()):
        return None
    return Loss(sum(fates.values()), f"became {' or '.join(f for f in fates if fates[f])}")
