"""Grows the packet loop's tables, which the loop itself cannot do."""

import numpy as np

from shardsim.hardware.loop import state
from shardsim.hardware.loop.state import State, table

_RECORDS = {
    "branches": state.Branch,
    "events": state.WheelEvent,
    "issuers": state.Issuer,
    "packets": state.Packet,
    "requests": state.Request,
    "transfers": state.TransferState,
}
_REUSED = ("events", "packets", "requests", "transfers")  # whose free rows are kept in a list
_LEAST_ROWS = 256


def grown(old: State, name: str, rows: int = 0) -> State:
    """Returns a state in which one table has `rows` more rows, or by default twice as many."""
    before = np.asarray(getattr(old, name))
    first_new = len(before)
    rows = rows or max(len(before), _LEAST_ROWS)
    after = table(_RECORDS[name], first_new + rows)
    after.view(np.uint8, np.ndarray)[: before.nbytes] = before.view(np.uint8)
    if name in _REUSED:  # the new rows go on the front of the free list
        free = getattr(old.loop, f"free_{name.removesuffix('s')}")
        after.next[first_new:] = np.append(np.arange(first_new + 1, first_new + rows), free[0])
        free[0] = first_new
        if name != "events":
            getattr(old.loop, f"spare_{name}")[0] += rows
    new = old._replace(**{name: after})
    # Each issuer and each packet (or its lane) has at most one event pending.
    return grown(new, "events", rows) if name in ("issuers", "packets") else new
