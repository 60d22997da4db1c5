"""Walks a file's functions in order, and makes an entry of each op that takes time."""

import re

from shardsim.config.errors import InputError
from shardsim.importers.draft import Entry, Value
from shardsim.importers.mlir import constants, effects, linalg, sizes, ttnn_dialect
from shardsim.importers.mlir.operations import Operation, operations
from shardsim.importers.mlir.scope import FunctionScope, ModuleScope
from shardsim.importers.mlir.syntax import SyntaxNodes, after

_RENAME = re.compile(r"(tensor|memref)\.cast|\w+\.(optimization_barrier|do_not_optimize)")
_ALLOCATION = re.compile(r"\w+\.(empty|alloca?|init_tensor)|flow\.tensor\.empty")
# These ops only declare, measure or free, and so take no time on the chip.
_BOOKKEEPING = re.compile(
    r"(\w+\.)?(return|yield)|tensor\.dim|memref\.(dealloc|dim)"
    r"|ttnn\.(deallocate|\w*(get|open|close)_device)|tt(core)?\.device"
)


class Walk:
    """Walks a file's blocks, and collects their entries in order."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.functions = 0  # counts only those with a modelled op

    def module(self, nodes: SyntaxNodes, scope: FunctionScope, obstacle: str = "") -> None:
        """Adds the entries of a module, and marks the parameters to which it passes constants."""
        self._block(nodes, scope, obstacle)
        for target, origin in scope.module.passed.items():
            for parameter in scope.module.parameters.get(target, []):
                scope.origins.setdefault(parameter, origin)

    def _block(self, nodes: SyntaxNodes, scope: FunctionScope, obstacle: str) -> list[Operation]:
        """Adds the entries of a block, and returns its ops. An `obstacle` leaves them all out."""
        ops = []
        for op in operations(nodes, scope.aliases):
            ops.append(op)
            if op.is_container:
                self._container(op, scope, obstacle)
            elif op.is_label:
                _note_parameters(op.name, op.operands, scope)
            elif not _note_free(op, scope, always_runs=not obstacle):
                self._add(op, scope, obstacle)
        return ops

    def _container(self, op: Operation, scope: FunctionScope, obstacle: str) -> None:
        if "const_eval" in op.symbol:
            obstacle = "it runs once, when the weights are loaded"
        first = len(self.entries)
        for region in op.regions:
            if op.kind == "func":
                self._function(op, region, scope.inner(), obstacle)
            else:
                self.module(region, scope.inner(ModuleScope(scope.module.resources)), obstacle)
        if op.kind == "func" and any(entry.op for entry in self.entries[first:]):
            self.functions += 1

    def _function(
        self, op: Operation, body: SyntaxNodes, scope: FunctionScope, obstacle: str
    ) -> None:
        # The generic form declares its parameters in the label of its first block.
        header = next(operations(body, scope.aliases), op) if op.is_generic else op
        _note_parameters(op.symbol, header.operands, scope)
        returns = [each for each in self._block(body, scope, obstacle) if each.kind == "return"]
        if len(returns) == 1:
            scope.module.results[op.symbol] = list(map(scope.use, returns[0].operands))

    def _add(self, op: Operation, scope: FunctionScope, obstacle: str) -> None:
        operands = list(map(scope.use, op.operands))
        outputs = scope.new_results(op)
        entry = Entry(op.name, scope.place(op), outputs[0] if outputs else Value(op.kind))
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
            if op.name not in linalg.VECTOR_MAPS:
                key = (op.name, *error.key)
                raise InputError(error.problem, error.fix, key, entry.place) from None
            entry.leave_out(error.problem)
        if entry.op:
            effects.note_modelled(op, entry, operands, scope)
        else:
            effects.note_left_out(op, operands, outputs, scope)
        scope.values.update(zip(op.results, outputs, strict=True))
        if not op.name.startswith(("linalg.", "stablehlo.")):  # their regions work on scalars
            for region in op.regions:
                self._block(region, scope.inner(), obstacle or f"it is inside {op.name}")


def _note_parameters(owner: str, names: list[str], scope: FunctionScope) -> None:
    scope.module.parameters.setdefault(owner, []).extend(map(scope.use, names))


def _note_free(op: Operation, scope: FunctionScope, *, always_runs: bool) -> bool:
    """Records what an op that takes no time defines, and returns whether it is such an op."""
    if _RENAME.fullmatch(op.name) and op.results and len(op.operands) == len(op.results):
        scope.values.update(zip(op.results, list(map(scope.use, op.operands)), strict=True))
        source = next(iter(op.operand_types), []) if op.is_generic else after(op.nodes, ":")
        sizes.note_cast(op, source, scope)
    elif _ALLOCATION.fullmatch(op.name) and op.results:
        scope.values.pop(op.results[0], None)
        sizes.note_allocation(op, op.operands, scope)
        scope.dataless.add(scope.use(op.results[0]))
    elif _BOOKKEEPING.fullmatch(op.name):
        scope.dataless.update(scope.results(op))
    else:
        is_global = constants.note_global(op, scope, always_runs=always_runs)
        return is_global or constants.note_constant(op, scope)
    return True
