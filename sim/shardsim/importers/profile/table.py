"""Selects the rows of one device between two signposts, and tells which chip ran them."""

import re
import statistics
from collections import Counter
from collections.abc import Iterator
from operator import gt

from shardsim.config.errors import InputError, suggest
from shardsim.config.shipped import extended
from shardsim.config.tables import Row, find_table, is_total, may_be_summary, missing_cells
from shardsim.hardware.loading import hardware_document, load_hardware
from shardsim.hardware.spec import Hardware
from shardsim.importers import ttnn
from shardsim.importers.draft import Draft, Keys, Selection
from shardsim.importers.profile.rows import KERNEL_TIME, entry
from shardsim.workload.loading import foreign_times_warning

FORMAT = "TT-Metal profile"

_OPENS, _CLOSES = "(start(ed)?|begin)", "(end(ed)?|finish(ed)?|stop|done)"
_BLACKHOLE_LEAST_GHZ = 1.1
_LEAST_GHZ, _MOST_GHZ = 0.4, 1.6  # beyond these, a spreadsheet has rounded the cycles
_LEAST_TELLING_OPS = 20  # this many ops on the most cores suggest that the chip has no more


def read(text: str, source: str, selection: Selection) -> Draft | None:
    """Returns the draft of a profile, or None if the text is not one."""
    rows = find_table(text, source, lambda headings: "op code" in headings)
    if rows is None:
        return None
    rows = [row for row in rows if row["op code"] and not is_total(row["op code"])]
    summaries = [row for row in rows if may_be_summary(row["op code"]) and not row["op type"]]
    rows = [row for row in rows if row not in summaries]
    if not any(KERNEL_TIME in row.cells for row in rows):
        fix = "give the ops_perf_results CSV that the profiler writes"
        raise InputError(f"no row has a {KERNEL_TIME.upper()}", fix, place=source)
    notes: list[str] = []
    hardware = selection.hardware or _hardware(rows, source, notes)
    warnings = list(_of_another_chip(rows, selection.hardware))
    warnings += [
        f"{row.place}: '{row['op code']}' was skipped as a summary; an op needs an OP TYPE."
        for row in summaries
    ]
    span = _between_signposts(rows, selection.signposts, source, notes)
    device = _device([rows[index] for index in span], selection.device, source, notes)
    kept = [
        index
        for index in span
        if not _is_signpost(rows[index]) and rows[index].number("device id") in (device, None)
    ]
    entries, previous = [], None
    for index in kept:
        entries.append(entry(rows[index], index + 1, previous))
        previous = rows[index]
    programs = [each.op["program"] for each in entries if "program" in each.op]
    if guessed := [program for program in programs if "in0_block_w" not in program]:
        _replace_oversized_grids(guessed, load_hardware(hardware), notes)
        which = "matmuls with no recorded program config"
        notes.append(f"TT-NN's choice is assumed for {which}: {len(guessed)}.")
    if any(each.op.get("op", "").startswith("embedding") for each in entries):
        notes.append("A profile has no ids, so uniform ones are assumed.")
    warnings += missing_cells([rows[index] for index in kept])
    return Draft(FORMAT, hardware, entries, notes=notes, warnings=warnings)


def _replace_oversized_grids(programs: list[Keys], hardware: Hardware, notes: list[str]) -> None:
    """Gives the whole chip to each matmul whose core grid does not fit it, as TT-NN does."""
    whole = list(hardware.dense_cores.grid)
    oversized = [each for each in programs if any(map(gt, each.get("grid") or (), whole))]
    for program in oversized:
        program["grid"] = list(whole)
    if oversized:
        which = "matmuls whose core grid does not fit it"
        notes.append(f"As in TT-NN, the whole chip runs {which}: {len(oversized)}.")


def _of_another_chip(rows: list[Row], chosen: str | None) -> Iterator[str]:
    """Yields a warning if the profile names its chip, and the user has chosen another kind."""
    named = " ".join(sorted({row["device arch"].lower() for row in rows})).strip()
    if not (chosen and named):
        return
    chain = extended(hardware_document(chosen), "hw_configs", Hardware.model_fields)
    names = [str(document.data["name"]) for document in chain]
    if not any(kind in named and kind in " ".join(names).lower() for kind in ttnn.PRESETS):
        yield foreign_times_warning(f"the profile's own chip, {named}", names[0])


def _is_signpost(row: Row) -> bool:
    return row["op type"].lower() == "signpost"


def _between_signposts(
    rows: list[Row], requested: tuple[str, ...], source: str, notes: list[str]
) -> range:
    """Returns the indices of the rows that the requested signposts enclose, or else all.

    With one signpost, the range ends at the one that closes it (`x_end` for `x_start`), or else at
    the next one, or else at the last row.
    """
    if not requested:
        return range(len(rows))
    posts = {at: row["op code"] for at, row in enumerate(rows) if _is_signpost(row)}
    if len(requested) > 2:
        raise InputError("there are too many signposts", "give one, or a first and a last")

    def find(name: str, after: int) -> int:
        later = {at: post for at, post in posts.items() if at > after}
        found = [at for at, post in later.items() if post.lower() == name.lower()]
        if not found:
            problem = f"there is no signpost '{name}'"
            if after >= 0:
                problem += f" after '{requested[0]}'"
            raise InputError(problem, suggest(name, dict.fromkeys(later.values())), place=source)
        return found[0]

    start = find(requested[0], -1)
    stem = re.escape(re.sub(rf"(?i)[\W_]*{_OPENS}$", "", posts[start]))
    later = [at for at in posts if at > start]
    closing = [at for at in later if re.fullmatch(rf"(?i){stem}[\W_]*{_CLOSES}", posts[at])]
    if len(requested) == 2:
        stop = find(requested[1], start)
    else:
        stop = min(closing or later, default=len(rows))
    count = list(posts.values()).count(posts[start])
    first = f"the first of {count} signposts" if count > 1 else "the signpost"
    last = f"'{posts[stop]}'" if stop in posts else "the end"
    if all(at in posts for at in range(start, stop)):
        fix = "give --signpost twice, for the first and the last"
        raise InputError(f"no op lies between '{posts[start]}' and {last}", fix, place=source)
    notes.append(f"These are the ops from {first} '{posts[start]}' to {last}.")
    return range(start, stop)


def _device(rows: list[Row], requested: int | None, source: str, notes: list[str]) -> int | None:
    numbers = (row.number("device id") for row in rows)
    devices = {int(number) for number in numbers if number is not None}
    return ttnn.choose_device(devices, requested, source, notes)


def _hardware(rows: list[Row], source: str, notes: list[str]) -> str | Keys:
    """Returns the chip that ran the profile, and adds to `notes` what had to be assumed."""
    if named := " ".join({row["device arch"] for row in rows}).strip():
        architecture = ttnn.architecture_in(named, source)
    elif clock_ghz := _clock_ghz(rows):
        architecture = "blackhole" if clock_ghz > _BLACKHOLE_LEAST_GHZ else "wormhole"
        notes.append(f"The profile names no chip; its clock is that of {architecture}.")
    else:
        architecture = "wormhole"
        notes.append("The profile tells neither chip nor clock, so wormhole is assumed; see --hw.")
    cores = max(int(row.number("available worker core count") or 0) for row in rows)
    if not cores:
        ops_by_cores = Counter(int(row.number("core count") or 0) for row in rows)
        most = max(ops_by_cores)
        if most and ops_by_cores[most] >= _LEAST_TELLING_OPS:
            cores = most
            notes.append(f"No op used more than {cores} cores, so the chip is given that many.")
    if architecture == "blackhole":
        notes.append("A profile does not tell a p100 from a p150, which is assumed; see --hw.")
    return ttnn.chip(architecture, cores, notes)


def _clock_ghz(rows: list[Row]) -> float | None:
    """Returns the median clock that the rows' cycles and times imply, if it is plausible."""
    clocks = []
    for row in rows:
        start, end = (row.number(f"device fw {edge} cycle") for edge in ("start", "end"))
        if start and end and (time_ns := row.number("device fw duration [ns]")):
            clocks.append((end - start) / time_ns)
    usual = statistics.median(clocks or [0])
    return usual if _LEAST_GHZ < usual < _MOST_GHZ else None
