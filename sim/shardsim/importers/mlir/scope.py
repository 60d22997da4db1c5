"""Keeps the values of one function by their names in the text, and what is known of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from shardsim.importers.draft import Keys, Value
from shardsim.importers.mlir.operations import Operation
from shardsim.importers.mlir.origins import Loss, Origin
from shardsim.importers.mlir.syntax import Aliases
from shardsim.tensors.dtypes import Array


@dataclass
class ModuleScope:
    """Holds what the functions of one module share. Each key is a symbol, such as `@main`."""

    resources: Mapping[str, str]
    globals: dict[str, Value] = field(default_factory=dict)
    results: dict[str, list[Value]] = field(default_factory=dict)
    parameters: dict[str, list[Value]] = field(default_factory=dict)  # also of each `^block`
    passed: dict[str, Origin] = field(default_factory=dict)  # a constant among its arguments


@dataclass
class FunctionScope:
    """Holds the values of one function. The fields before `values` outlive it."""

    source: str
    module: ModuleScope
    aliases: Aliases = field(default_factory=Aliases)
    origins: dict[Value, Origin] = field(default_factory=dict)
    buffers: dict[Value, Value] = field(default_factory=dict)  # each memref's first contents
    values: dict[str, Value] = field(default_factory=dict)
    dataless: set[Value] = field(default_factory=set)  # indices, devices and empty tensors

    def inner(self, module: ModuleScope | None = None) -> "FunctionScope":
        """Returns a scope with no values, for a function or a region of this one."""
        module = module or self.module
        return FunctionScope(self.source, module, self.aliases, self.origins, self.buffers)

    def place(self, op: Operation) -> str:
        return f"{self.source}:{op.line}"

    def use(self, name: str, keys: Keys | None = None) -> Value:
        """Returns the value called `name`, and gives it those of `keys` that it lacks.

        So the first op to make or use a value decides what it is.
        """
        value = self.values.setdefault(name, Value(label(name, "v")))
        value.keys = (keys or {}) | value.keys
        return value

    def new_results(self, op: Operation) -> list[Value]:
        """Returns a new value for each of the op's results."""
        return [Value(label(name, f"{op.kind}_")) for name in op.results]

    def results(self, op: Operation) -> list[Value]:
        """Returns a new value for each of the op's results, and binds their names to them."""
        values = self.new_results(op)
        self.values.update(zip(op.results, values, strict=True))
        return values

    def numbers(self, value: Value) -> Array | None:
        """Returns the numbers of a constant, or None if they are not known."""
        origin = self.origins.get(value)
        return None if origin is None or isinstance(origin.content, Loss) else origin.content

    def copy(self, value: Value, name: str = "", keys: Keys | None = None) -> Value:
        """Returns a new value that holds the same numbers, with any other name and keys."""
        copy = Value(name or value.name, value.keys | (keys or {}))
        if value in self.origins:
            self.origins[copy] = self.origins[value]
        return copy

    def blank(self, name: str) -> Value:
        """Returns a new value with the label and the shape of the one called `name`."""
        old = self.use(name)
        return Value(label(name, "v"), {key: old.keys[key] for key in old.keys.keys() & {"shape"}})

    def overwrite(self, name: str, new: Value, op: Operation) -> None:
        """Records that `op` leaves `new` in a memref, and so changes every other view of it."""
        old = self.use(name)
        buffer = self.buffers[new] = self.buffers.get(old, old)
        for named in (self.values, self.module.globals):
            for each, value in named.items():
                if value is old:
                    named[each] = new
                elif self.buffers.get(value, value) is buffer:
                    named[each] = view = Value(value.name)
                    self.buffers[view] = buffer
                    through = "a write to another view of their memref"
                    self.origins[view] = Origin(self.place(op), Loss.COMPUTED, through)


def label(name: str, prefix: str) -> str:
    """Turns `%name` or `@name` into a tensor's name, with a prefix if it starts with a digit."""
    bare = name[1:].replace("#", "_")
    return prefix + bare if bare[:1].isdecimal() else bare
