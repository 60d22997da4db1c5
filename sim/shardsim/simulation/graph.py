"""The order of a workload's ops, from the names by which they feed each other."""

import graphlib
import heapq
from collections.abc import Collection, Mapping

from shardsim.config.errors import InputError, Key, suggest
from shardsim.ops.base import Op


def run_order(ops: Mapping[str, Op], tensors: Collection[str]) -> list[str]:
    """As written, except that an op comes after those that it needs."""
    names = list(ops)
    position = {name: index for index, name in enumerate(names)}
    needs = dependencies(ops, tensors)
    sorter = graphlib.TopologicalSorter(needs)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise InputError(
            f"the ops form a cycle: {' -> '.join(cycle)}",
            "let one of them read a tensor instead, or remove an `after`",
            ("ops", cycle[0]),
        ) from None
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, position[name])
        order.append(names[heapq.heappop(ready)])
        sorter.done(order[-1])
    return order


def dependencies(ops: Mapping[str, Op], tensors: Collection[str]) -> dict[str, list[str]]:
    """For each op, those whose outputs it reads or that it must follow."""
    producers: dict[str, str] = {}
    for name, op in ops.items():
        for output in op.outputs(name):
            if output in tensors or output in producers:
                fix = "rename one: an op's name is also the name of its output"
                raise InputError(f"'{output}' already names a tensor", fix, ("ops", name))
            producers[output] = name

    def unknown(what: str, name: str, known: Collection[str], key: Key) -> InputError:
        return InputError(
            f"there is no {what} called '{name}'", suggest(name, known), ("ops", *key)
        )

    needs: dict[str, list[str]] = {}
    for name, op in ops.items():
        for key, operand in op.operands().items():
            if operand not in tensors and operand not in producers:
                raise unknown("tensor or output", operand, [*tensors, *producers], (name, *key))
        for key, earlier in op.earlier_ops().items():
            if earlier not in ops:
                raise unknown("op", earlier, ops, (name, *key))
        read = [producers[operand] for operand in op.operands().values() if operand in producers]
        needs[name] = [*read, *op.earlier_ops().values()]
    _keep_order_around_overwrites(ops, needs)
    return needs


def _keep_order_around_overwrites(ops: Mapping[str, Op], needs: dict[str, list[str]]) -> None:
    """A reader stays on the side of an in-place op where it was written, if its needs allow."""
    position = {name: index for index, name in enumerate(ops)}
    for writer, op in ops.items():
        written = set(op.overwrites())
        for reader in ops if written else ():
            if reader != writer and written.intersection(ops[reader].operands().values()):
                first, second = sorted((reader, writer), key=position.__getitem__)
                if second not in _ancestors(first, needs):
                    needs[second].append(first)


def _ancestors(name: str, needs: Mapping[str, list[str]]) -> set[str]:
    found: set[str] = set()
    unvisited = [name]
    while unvisited:
        new = set(needs[unvisited.pop()]) - found
        found |= new
        unvisited += new
    return found
