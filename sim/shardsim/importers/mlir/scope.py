"""The values of one function, by their names in the text."""

from dataclasses import dataclass, field

from shardsim.importers.draft import Keys, Value
from shardsim.importers.mlir.operations import Operation
from shardsim.importers.mlir.syntax import Aliases


@dataclass
class Scope:
    aliases: Aliases
    values: dict[str, Value] = field(default_factory=dict)
    scalars: dict[str, float] = field(default_factory=dict)

    def use(self, name: str, keys: Keys) -> Value:
        """The value of that name. The first to use or make it says what it is."""
        value = self.values.setdefault(name, Value(_label(name, "v")))
        value.keys = keys | value.keys
        return value

    def result(self, op: Operation) -> Value:
        kind = op.name.rpartition(".")[2]
        if not op.results:
            return Value(kind)
        self.values[op.results[0]] = Value(_label(op.results[0], f"{kind}_"))
        return self.values[op.results[0]]


def _label(name: str, before_a_number: str) -> str:
    bare = name.removeprefix("%").replace("#", "_")
    return before_a_number + bare if bare[:1].isdecimal() else bare
