"""From a draft to a workload that runs, and an account of all that the draft held."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from shardsim.config.errors import InputError
from shardsim.hardware.loading import load_hardware
from shardsim.hardware.spec import Hardware
from shardsim.importers.draft import Draft, Entry, Keys, Value
from shardsim.planning.passes import prepare
from shardsim.results.importing import LEFT_OUT, Imported, Tally
from shardsim.workload.subgraphs import independent_runs

# This holds each item's measured time, by its source, what it becomes and any obstacle.
Times = dict[tuple[str, str, str], list[float | None]]


def assemble(draft: Draft, name: str, description: str) -> Imported:
    hardware = load_hardware(draft.hardware)
    _leave_out_refused(draft, hardware)
    for part in _parts(draft):
        _leave_out_crowding(part, hardware)
    _, sections = _sections(draft)
    if not sections["ops"]:
        raise _nothing_to_run(draft)
    tallies = draft.tallies or _tallies(draft.entries)
    notes = [*draft.notes, *_omissions(tallies)]
    caveats = {"warnings": draft.warnings or None, "notes": notes or None}
    labels = {"name": name, "description": description} | caveats
    workload = _tidied(labels | {"hardware": draft.hardware} | sections)
    return Imported(draft.format, workload, tallies, draft.warnings + draft.data_warnings)


def _leave_out_refused(draft: Draft, hardware: Hardware) -> None:
    """Plans each op alone, and those that are alike only once."""
    verdicts: dict[str, str] = {}
    made = {entry.output for entry in draft.entries if entry.op}
    for entry in (entry for entry in draft.entries if entry.op):
        names = {value: f"x{number}" for number, value in enumerate(entry.operands)}
        # An op's result is resharded as its user needs, so its memory is no reason to refuse.
        tensors = {names[v]: v.keys | ({"memory": None} if v in made else {}) for v in names}
        alone = {"params": draft.params, "tensors": tensors, "ops": {"y": _named(entry.op, names)}}
        if (key := json.dumps(alone)) not in verdicts:
            try:
                prepare(alone, hardware)
                verdicts[key] = ""
            except InputError as error:
                verdicts[key] = _reason(error)
        if verdicts[key]:
            entry.leave_out(verdicts[key])


def _parts(draft: Draft) -> Iterator[Draft]:
    """Yields runs of entries that hold no memory at the same time as any other run."""
    links = [[entry.output, *entry.operands] for entry in draft.entries]
    runs = [slice(None)] if draft.resident_inputs else independent_runs(links)
    for run in runs:
        yield replace(draft, entries=draft.entries[run])


def _leave_out_crowding(draft: Draft, hardware: Hardware) -> None:
    """Leaves out each op that fits alone, but not beside the others."""
    while sum(bool(entry.op) for entry in draft.entries) > 1:
        names, sections = _sections(draft)
        try:
            prepare(sections, hardware)
            return
        except InputError as error:
            _blamed(draft, names, error).leave_out(_reason(error))


def _reason(error: InputError) -> str:
    """Returns an error's problem, less the op's own name, which would keep alike ones apart."""
    key = ".".join(map(str, error.key[2:]))
    return f"{key}: {error.problem}" if key else error.problem


def _sections(draft: Draft) -> tuple[dict[Value, str], Keys]:
    kept = [entry for entry in draft.entries if entry.op or entry.measured_ns is not None]
    made = dict.fromkeys(entry.output for entry in kept if entry.op)
    inputs = [value for entry in kept for value in entry.operands if value not in made]
    names = _unique_names([*inputs, *(entry.output for entry in kept)])
    return names, {
        "resident_inputs": None if draft.resident_inputs else False,
        "params": draft.params,
        "tensors": {names[value]: value.keys for value in inputs},
        "ops": {names[entry.output]: _named(_op(entry), names) for entry in kept},
    }


def _op(entry: Entry) -> Keys:
    if not entry.op:
        return {"op": "opaque", "time_ns": entry.measured_ns}
    return entry.op | ({} if entry.measured_ns is None else {"measured_ns": entry.measured_ns})


def _unique_names(values: Iterable[Value]) -> dict[Value, str]:
    names: dict[Value, str] = {}
    taken: set[str] = set()
    uses: Counter[str] = Counter()
    for value in dict.fromkeys(values):
        name = value.name
        while name in taken:
            uses[value.name] += 1
            name = f"{value.name}_{uses[value.name] + 1}"
        taken.add(names.setdefault(value, name))
    return names


def _named(data: Any, names: dict[Value, str]) -> Any:
    if isinstance(data, dict):
        return {key: _named(each, names) for key, each in data.items()}
    if isinstance(data, list):
        return [_named(each, names) for each in data]
    return names[data] if isinstance(data, Value) else data


def _tidied(data: Any) -> Any:
    """Returns data without the keys that say nothing."""
    if isinstance(data, list):
        return list(map(_tidied, data))
    if not isinstance(data, dict):
        return data
    tidied = {key: _tidied(value) for key, value in data.items()}
    return {key: value for key, value in tidied.items() if value is not None and value != {}}


def _blamed(draft: Draft, names: dict[Value, str], error: InputError) -> Entry:
    for entry in draft.entries:
        if entry.op and any(names[v] in error.key[1:2] for v in (entry.output, *entry.operands)):
            return entry
    raise error


def _nothing_to_run(draft: Draft) -> InputError:
    fix = "give a file with a matmul or an embedding"
    if not draft.entries:
        return InputError(f"this {draft.format} holds no op", fix)
    first = min(draft.entries, key=lambda entry: not entry.obstacle)
    problem = f"no op can be modelled; {first.source}: {first.obstacle or 'it has no model'}"
    if first.obstacle:
        fix = "change that in the file, try another chip with --hw, or write the op in YAML"
    return InputError(problem, fix, place=first.place)


def _tallies(entries: list[Entry]) -> list[Tally]:
    times: Times = defaultdict(list)
    for entry in entries:
        becomes = _op(entry)["op"] if entry.op or entry.measured_ns is not None else LEFT_OUT
        times[entry.source, becomes, "" if entry.op else entry.obstacle].append(entry.measured_ns)
    return tallied(times)


def tallied(times: Times) -> list[Tally]:
    """Returns the tallies with the longest first, and then the most frequent."""
    total = sum(time or 0 for each in times.values() for time in each)
    tallies = []
    for (source, becomes, obstacle), each in times.items():
        known = [time for time in each if time is not None]
        share = sum(known) / total if known and total else None
        tallies.append(Tally(source, len(each), share, becomes, obstacle))
    return sorted(tallies, key=lambda tally: (-(tally.share or 0), -tally.count))


def _omissions(tallies: list[Tally]) -> list[str]:
    counts: Counter[str] = Counter()
    for tally in tallies:
        if tally.becomes == LEFT_OUT:
            counts[tally.source] += tally.count
    listed = ", ".join(f"{count:,} {source}" for source, count in counts.items())
    return (
        [f"The time leaves out what was neither modelled nor measured: {listed}."] if listed else []
    )
