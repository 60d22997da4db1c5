"""Keeps the values of one function, by their names in the text."""

from dataclasses import dataclass, field

from shardsim.importers.draft import Keys, Value
from shardsim.importers.mlir.operations import Operation
from shardsim.importers.mlir.syntax import Aliases


@dataclass
class FunctionScope:
    aliases: Aliases
    values: dict[str, Value] = field(default_factory=dict)
    scalars: dict[str, float] = field(default_factory=dict)

    def use(self, name: str, keys: Keys) -> Value:
        """Returns the value called `name`, and gives it those of `keys` that it lacks.

        So the first op to make or use a value decides what it is.
        """
        value = self.values.setdefault(name, Value(_label(name, "v")))
        value.keys = keys | value.keys
        return value

    def result(self, op: Operation) -> Value:
        """Returns a new value for the op's first result, and binds the result's name to it."""
        kind = op.name.rpartition(".")[2]
        if not op.results:
            return Value(kind)
        self.values[op.results[0]] = Value(_label(op.results[0], f"{kind}_"))
        return self.values[op.results[0]]


def _label(name: str, prefix: str) -> str:
    """Turns `%name` into a tensor's name, with a prefix if it would start with a digit."""
    bare = name.removeprefix("%").replace("#", "_")
    return prefix + bare if bare[:1].isdecimal() else bare
