"""Reads an MLIR file into a draft."""

import re
from dataclasses import replace

from shardsim.importers import ttnn
from shardsim.importers.draft import Draft, Selection
from shardsim.importers.mlir import names, pasting, ttnn_dialect
from shardsim.importers.mlir.inputs import give_values
from shardsim.importers.mlir.scope import FunctionScope, ModuleScope
from shardsim.importers.mlir.syntax import parse
from shardsim.importers.mlir.types import OpenSize
from shardsim.importers.mlir.vectors import widen_vectors
from shardsim.importers.mlir.walk import Walk

FORMAT = "MLIR file"
OPEN_SIZE = 64  # for a `?` that nothing fixes

_LOOKS_LIKE_MLIR = re.compile(r'\bfunc\.func\b|\blinalg\.\w+\s|"(linalg|ttnn)\.\w+"\s*\(')


def read(text: str, source: str, selection: Selection) -> Draft | None:
    """Returns the draft of an MLIR file, or None if the text does not look like MLIR."""
    if not _LOOKS_LIKE_MLIR.search(text):
        return None
    walk, scope = Walk(), FunctionScope(source, ModuleScope({}))
    text = pasting.cleaned(text)
    sections = parse(text, source)
    for section in sections:
        walk.module(section.nodes, replace(scope, module=ModuleScope(section.resources)))
    is_ttnn = any(entry.source.startswith("ttnn.") for entry in walk.entries)
    draft = Draft(
        FORMAT, selection.hardware or "reference", walk.entries, resident_inputs=not is_ttnn
    )
    if is_ttnn and not selection.hardware:
        named = re.search(r"\barch\s*=\s*<\s*(\w+)\s*>", re.sub(r"(?m)^[ \t]*//.*", "", text))
        architecture = ttnn.architecture_in(named[1], source) if named else "wormhole"
        draft.hardware = ttnn.PRESETS[architecture][0]
        if not named:
            draft.notes.append(f"The file names no chip, so {draft.hardware} is assumed; see --hw.")
    if walk.functions > 1:
        draft.notes.append(f"The file's {walk.functions} functions each run once, in order.")
    ttnn_dialect.separate_activations(draft, scope)
    _name_open_sizes(draft)
    _make_ids_inputs(draft, scope)
    widen_vectors(draft)
    draft.warnings += pasting.warnings(text, source)
    draft.warnings += names.warnings([node for each in sections for node in each.nodes], source)
    give_values(draft, scope.origins)
    return draft


def _name_open_sizes(draft: Draft) -> None:
    """Replaces each open size in the draft's shapes with a param that is named for its loop."""
    params: dict[OpenSize, str] = {}
    values = [value for entry in draft.entries for value in (*entry.operands, entry.output)]
    for value in values:
        shape = value.keys.get("shape", [])
        for axis, size in enumerate(shape):
            if isinstance(size, OpenSize):
                loop = size.root.loop
                name = f"{loop}{len(params) + 1}" if loop in draft.params else loop
                shape[axis] = params.setdefault(size.root, name)
                draft.params[shape[axis]] = size.root.known or OPEN_SIZE
    if unknown := [name for size, name in params.items() if not size.known]:
        draft.notes.append(
            f"The file leaves {', '.join(unknown)} open. They are params, such as "
            f"--set params.{unknown[0]}={OPEN_SIZE}."
        )


def _make_ids_inputs(draft: Draft, scope: FunctionScope) -> None:
    """Replaces ids that an op computes with an input, since a lookup's time depends on its ids."""
    made = {entry.output for entry in draft.entries if entry.op}
    for entry in draft.entries:
        if entry.op.get("op", "").startswith("embedding") and entry.op["input"] in made:
            entry.op["input"] = scope.copy(entry.op["input"], f"{entry.output.name}_ids")
