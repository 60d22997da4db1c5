"""Selects the rows of one device between two signposts, and tells which chip ran them."""

import re
from collections import Counter

from shardsim.config.errors import InputError, suggest
from shardsim.config.tables import Row, find_table
from shardsim.importers import ttnn
from shardsim.importers.draft import Draft, Keys, Selection
from shardsim.importers.profile.rows import KERNEL_TIME, entry

FORMAT = "TT-Metal profile"

_OPENS, _CLOSES = "(start(ed)?|begin)", "(end(ed)?|finish(ed)?|stop|done)"
_BLACKHOLE_LEAST_GHZ = 1.1
_LEAST_TELLING_OPS = 20  # that all use the same, largest number of cores


def read(text: str, source: str, selection: Selection) -> Draft | None:
    rows = find_table(text, source, lambda headings: "op code" in headings)
    if rows is None:
        return None
    rows = [row for row in rows if row["op code"]]
    if not any(KERNEL_TIME in row.cells for row in rows):
        fix = "give the ops_perf_results CSV that the profiler writes"
        raise InputError(f"no row has a {KERNEL_TIME.upper()}", fix, place=source)
    notes: list[str] = []
    hardware = selection.hardware or _hardware(rows, source, notes)
    span = _between_signposts(rows, selection.signposts, source, notes)
    device = _device([rows[at] for at in span], selection.device, source, notes)
    kept = [
        at
        for at in span
        if not _is_signpost(rows[at]) and rows[at].number("device id") in (device, None)
    ]
    entries = [entry(rows[at], at + 1, rows[kept[n - 1]]) for n, at in enumerate(kept)]
    if guessed := sum("program" in e.op and "kind" not in e.op["program"] for e in entries):
        notes.append(f"{guessed} matmuls have no recorded program, so TT-NN's choice is assumed.")
    if any(each.op.get("op", "").startswith("embedding") for each in entries):
        notes.append("A profile has no ids, so uniform ones are assumed.")
    return Draft(FORMAT, hardware, entries, notes=notes)


def _is_signpost(row: Row) -> bool:
    return row["op type"].lower() == "signpost"


def _between_signposts(
    rows: list[Row], wanted: tuple[str, ...], source: str, notes: list[str]
) -> range:
    """From the first wanted to the second; or else to the one that closes it, or to the next."""
    if not wanted:
        return range(len(rows))
    posts = {at: row["op code"] for at, row in enumerate(rows) if _is_signpost(row)}
    if len(wanted) > 2:
        raise InputError("there are too many signposts", "give one, or a first and a last")

    def find(name: str, after: int) -> int:
        later = {at: post for at, post in posts.items() if at > after}
        found = [at for at, post in later.items() if post.lower() == name.lower()]
        if not found:
            problem = f"there is no signpost '{name}'" + f" after '{wanted[0]}'" * (after >= 0)
            raise InputError(problem, suggest(name, dict.fromkeys(later.values())), place=source)
        return found[0]

    start = find(wanted[0], -1)
    stem = re.escape(re.sub(rf"(?i)[\W_]*{_OPENS}$", "", posts[start]))
    later = [at for at in posts if at > start]
    closing = [at for at in later if re.fullmatch(rf"(?i){stem}[\W_]*{_CLOSES}", posts[at])]
    stop = find(wanted[1], start) if wanted[1:] else [*closing, *later, len(rows)][0]
    count = list(posts.values()).count(posts[start])
    first = f"the first of {count} signposts" if count > 1 else "the signpost"
    last = f"'{posts[stop]}'" if stop in posts else "the end"
    if all(at in posts for at in range(start, stop)):
        fix = "give --signpost twice, for the first and the last"
        raise InputError(f"no op lies between '{posts[start]}' and {last}", fix, place=source)
    notes.append(f"These are the ops from {first} '{posts[start]}' to {last}.")
    return range(start, stop)


def _device(rows: list[Row], wanted: int | None, source: str, notes: list[str]) -> int | None:
    numbers = (row.number("device id") for row in rows)
    return ttnn.choose_device({int(n) for n in numbers if n is not None}, wanted, source, notes)


def _hardware(rows: list[Row], source: str, notes: list[str]) -> str | Keys:
    architecture = ttnn.architecture_in(" ".join({row["device arch"] for row in rows}))
    if architecture is None:
        architecture = _architecture_by_clock(rows, source)
        notes.append(f"The profile names no chip; its clock is that of {architecture}.")
    cores = max(int(row.number("available worker core count") or 0) for row in rows)
    if not cores:
        used = Counter(int(row.number("core count") or 0) for row in rows)
        if used[max(used)] >= _LEAST_TELLING_OPS and (cores := max(used)):
            notes.append(f"No op used more than {cores} cores, so the chip is given that many.")
    if architecture == "blackhole":
        notes.append("A profile does not tell a p100 from a p150, which is assumed; see --hw.")
    return ttnn.chip(architecture, cores)


def _architecture_by_clock(rows: list[Row], source: str) -> str:
    for row in rows if not any(row["device arch"] for row in rows) else ():
        start, end = (row.number(f"device fw {edge} cycle") for edge in ("start", "end"))
        if start and end and end > start and (time_ns := row.number("device fw duration [ns]")):
            return "blackhole" if (end - start) / time_ns > _BLACKHOLE_LEAST_GHZ else "wormhole"
    if not any(row["device arch"] for row in rows):
        return "wormhole"
    raise InputError("its chip is not one that Shardsim has", "name one with --hw", place=source)
