"""Walks a file's functions in order, and makes an entry of each op that takes time."""

import re
from dataclasses import replace

from shardsim.config.errors import InputError
from shardsim.importers import ttnn
from shardsim.importers.draft import Draft, Entry, Selection, Value
from shardsim.importers.mlir import constants, linalg, ttnn_dialect
from shardsim.importers.mlir.operations import Operation, operations
from shardsim.importers.mlir.scope import FunctionScope
from shardsim.importers.mlir.syntax import Aliases, SyntaxNodes, joined, parse
from shardsim.importers.mlir.types import OpenSize

FORMAT = "MLIR file"
OPEN_SIZE = 64  # for a `?` that nothing fixes

_LOOKS_LIKE_MLIR = re.compile(r'\bfunc\.func\b|\blinalg\.\w+\s|"(linalg|ttnn)\.\w+"\s*\(')
_CONTAINERS = re.compile(r"(\w+\.)?(\w+_)?module|func\.func|util\.func")
_RENAMES = ("tensor.cast", "memref.cast")
_ALLOCATIONS = ("tensor.empty", "memref.alloc", "memref.alloca")
# These ops only declare, allocate or free, and so take no time on the chip.
_BOOKKEEPING = re.compile(
    r"(\w+\.)?(return|yield)|tensor\.dim|memref\.(dealloc|dim)"
    r"|ttnn\.(deallocate|empty|\w*(get|open|close)_device)|tt(core)?\.device"
)


def read(text: str, source: str, selection: Selection) -> Draft | None:
    """Returns the draft of an MLIR file, or None if the text does not look like MLIR."""
    if not _LOOKS_LIKE_MLIR.search(text):
        return None
    walk = _BlockWalk(source)
    walk.block(parse(text, source), FunctionScope(Aliases()))
    is_ttnn = any(entry.source.startswith("ttnn.") for entry in walk.entries)
    draft = Draft(
        FORMAT, selection.hardware or "reference", walk.entries, resident_inputs=not is_ttnn
    )
    if is_ttnn and not selection.hardware:
        named = re.search(r"\barch\s*=\s*<(\w+)>", text)
        architecture = ttnn.architecture_in(named[1], source) if named else "wormhole"
        draft.hardware = ttnn.PRESETS[architecture][0]
        if not named:
            draft.notes.append(f"The file names no chip, so {draft.hardware} is assumed; see --hw.")
    if walk.functions > 1:
        draft.notes.append(f"The file's {walk.functions} functions each run once, in order.")
    _name_open_sizes(draft)
    _make_ids_inputs(draft)
    return draft


class _BlockWalk:
    """Walks a file's blocks, and collects their entries in order."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.entries: list[Entry] = []
        self.functions = 0  # counts only those with a modelled op

    def block(self, nodes: SyntaxNodes, scope: FunctionScope, obstacle: str = "") -> None:
        """Adds the entries of a block. With an `obstacle`, none of its ops is modelled."""
        for op in operations(nodes, scope.aliases):
            if _CONTAINERS.fullmatch(op.name):
                self._container(op, scope, obstacle)
            elif op.name in _RENAMES and op.results and op.operands:
                scope.values[op.results[0]] = scope.use(op.operands[0], {})
                constants.note_cast(op, scope)
            elif op.name in _ALLOCATIONS and op.results:
                constants.note_allocation(op, scope)
            elif not _BOOKKEEPING.fullmatch(op.name) and not constants.note_constant(op, scope):
                self._add(op, scope, obstacle)

    def _container(self, op: Operation, scope: FunctionScope, obstacle: str) -> None:
        symbols = [node for node in op.nodes if node.text.startswith("@")]
        name = joined(op.attributes.get("sym_name") or symbols)
        if "const_eval" in name:
            obstacle = "it runs once, when the weights are loaded"
        first = len(self.entries)
        for region in op.regions:
            self.block(region, FunctionScope(scope.aliases), obstacle)
        if op.name.endswith("func") and any(entry.op for entry in self.entries[first:]):
            self.functions += 1

    def _add(self, op: Operation, scope: FunctionScope, obstacle: str) -> None:
        entry = Entry(op.name, f"{self.source}:{op.line}", scope.result(op))
        self.entries.append(entry)
        try:
            with entry.unless_not_modelled():
                if obstacle:
                    entry.leave_out(obstacle)
                elif op.name in linalg.MATMULS:
                    linalg.matmul(op, scope, entry)
                elif op.name in ttnn_dialect.OPS and op.is_generic:
                    ttnn_dialect.convert(op, scope, entry)
        except InputError as error:
            raise InputError(error.problem, error.fix, (op.name, *error.key), entry.place) from None
        if op.name == "arith.constant":
            entry.leave_out("random values stand in for its own")
        if not entry.op:
            constants.forget_fills(op, scope)
        if not op.name.startswith(("linalg.", "stablehlo.")):  # their regions work on scalars
            for region in op.regions:
                self.block(
                    region, FunctionScope(scope.aliases), obstacle or f"it is inside {op.name}"
                )


def _name_open_sizes(draft: Draft) -> None:
    """Replaces each open size in the draft's shapes with a param that is named for its loop."""
    names: dict[OpenSize, str] = {}
    values = [value for entry in draft.entries for value in (*entry.operands, entry.output)]
    for value in values:
        shape = value.keys.get("shape", [])
        for axis, size in enumerate(shape):
            if isinstance(size, OpenSize):
                loop = size.root.loop
                name = f"{loop}{len(names) + 1}" if loop in draft.params else loop
                shape[axis] = names.setdefault(size.root, name)
                draft.params[shape[axis]] = size.root.known or OPEN_SIZE
    if unknown := [name for size, name in names.items() if not size.known]:
        draft.notes.append(
            f"The file leaves {', '.join(unknown)} open. They are params, such as "
            f"--set params.{unknown[0]}={OPEN_SIZE}."
        )


def _make_ids_inputs(draft: Draft) -> None:
    """Replaces ids that an op computes with an input, since a lookup's time depends on its ids."""
    made = {entry.output for entry in draft.entries if entry.op}
    for entry in draft.entries:
        if entry.op.get("op", "").startswith("embedding") and entry.op["input"] in made:
            ids: Value = entry.op["input"]
            entry.op["input"] = replace(ids, name=f"{entry.output.name}_ids")
