"""The order of a workload's ops, from the names by which they feed each other."""

import graphlib
import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from shardsim.config.errors import InputError, Key, suggest
from shardsim.ops.base import Op


def run_order(ops: Mapping[str, Op], tensors: Collection[str]) -> list[str]:
    """Returns the ops in the order written, except that each comes after those that it needs."""
    names = list(ops)
    position = {name: index for index, name in enumerate(names)}
    needs = dependencies(ops, tensors)
    _keep_order_around_overwrites(ops, needs)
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
    """Returns, for each op, those whose outputs it reads or that it says it must follow."""
    producers: dict[str, str] = {}
    for name, op in ops.items():
        for output in op.outputs(name).values():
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
    return needs


def _keep_order_around_overwrites(ops: Mapping[str, Op], needs: dict[str, list[str]]) -> None:
    """Keeps each user of a tensor on its own side of an op that changes it, if its needs allow.

    Most ops only have to follow the tensor's last writer, or its readers since then. An op that
    something written above it needs may have to overtake those, so it is checked against them all.
    """
    position = {name: index for index, name in enumerate(ops)}
    needed_from_above = _with_ancestors(
        (need for name in ops for need in needs[name] if position[need] > position[name]), needs
    )
    histories: dict[str, _History] = defaultdict(_History)
    for name, op in ops.items():
        ports = op.ports()
        written = {ports[port] for port in op.overwrites().values()}
        for tensor in dict.fromkeys(ports.values()):
            history, writes = histories[tensor], tensor in written
            if name in needed_from_above:
                earlier = history.users if writes else history.writers
                needs[name] += [one for one in earlier if name not in _with_ancestors([one], needs)]
            elif writes:
                needs[name] += history.users[history.users_behind :]
                history.users_behind, history.writers_behind = (
                    len(history.users),
                    len(history.writers),
                )
            else:
                needs[name] += history.writers[history.writers_behind :]
            history.users.append(name)
            if writes:
                history.writers.append(name)


@dataclass
class _History:
    """Holds the ops that have used a tensor, and how many precede any later writer."""

    users: list[str] = field(default_factory=list)
    writers: list[str] = field(default_factory=list)
    users_behind: int = 0
    writers_behind: int = 0


def _with_ancestors(names: Iterable[str], needs: Mapping[str, list[str]]) -> set[str]:
    found = set(names)
    unvisited = list(found)
    while unvisited:
        new = set(needs[unvisited.pop()]) - found
        found |= new
        unvisited += new
    return found
