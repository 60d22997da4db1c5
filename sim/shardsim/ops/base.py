"""What every op declares. An `Op` is what the user wrote, and each pass asks it one question."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from shardsim.config.errors import Key
from shardsim.config.model import Settings, Text, Texts, one_of
from shardsim.config.numbers import Nanoseconds, element
from shardsim.config.scope import scope_of
from shardsim.ops.context import Context, Memories, Need
from shardsim.ops.plan import OUTPUT, Arrangements, Plan, Port, PortValues
from shardsim.results.fields import TableResult
from shardsim.tensors.dtypes import Array, DType, Ints
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import Memory
from shardsim.tensors.placement import Shard
from shardsim.tensors.spec import TensorSpec
from shardsim.tensors.values import TensorType, chunks


def _tensor_name(name: str, info: ValidationInfo) -> str:
    return scope_of(info.context).tensor_name(name)


def _tensor_names(names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    return tuple(_tensor_name(name, info) for name in names)


def _op_names(names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    return tuple(each for name in names for each in scope_of(info.context).op_names(name))


def _number_or_name(value: object, info: ValidationInfo) -> object:
    params = info.context or {}
    is_name = isinstance(value, str) and value.replace(".", "_").isidentifier()
    if is_name and not str(value).startswith(".") and value not in params:
        return _tensor_name(str(value), info)
    return element(value, info)


# Keys of these types name tensors and ops. Inside a repeat they are read as that round's names.
Operand = Annotated[Text, AfterValidator(_tensor_name), Field(description="a tensor's name")]
Operands = Annotated[Texts, AfterValidator(_tensor_names)]
OpNames = Annotated[Texts, AfterValidator(_op_names)]
Scalar = Annotated[int | float | str, BeforeValidator(_number_or_name)]

EngineName = Literal["dense", "sparse"]
Engine = Annotated[EngineName, one_of(EngineName)]

Types = dict[Port, TensorType]
Shards = dict[Port, Shard | None]
Needs = Generator[Need, Layout, "Op | None"]


@dataclass(frozen=True)
class Expected:
    """Some rows of an output, in float64."""

    port: Port
    rows: Ints
    values: Array


@dataclass(frozen=True)
class Alternative:
    """Other settings for an op. They may turn out not to be legal."""

    label: str
    keys: dict[str, Any]  # dotted keys inside the op, and their values
    is_open: bool = False  # whether it leaves settings for `Op.completions` to fill in
    # This says when tuning takes them in place of the settings in use.
    wins: Literal["if_faster", "unless_slower", "always"] = "if_faster"


class Sequel(NamedTuple):
    """Names another op that takes over an op's output, and passes it on.

    Its operands are named by the first op's ports, with `OUTPUT` for the output so far.
    """

    label: str
    op: "Op"


class BrokenRule(NamedTuple):
    """Says why TT-NN would refuse an op that Shardsim can run all the same."""

    key: str  # dotted, inside the op
    rule: str  # what TT-NN needs, as a clause
    fix: str
    is_unavoidable: bool = False  # whether it follows from what is computed, whatever the settings


class Op(Settings, ABC):
    operand_keys: ClassVar[tuple[str, ...]] = ()

    op: str
    after: OpNames = ()
    measured_ns: Nanoseconds | None = None

    # These methods give the op's place in the graph.

    def operands(self) -> dict[Key, str]:
        """Returns the tensors that the op reads, by the key that names each."""
        found: dict[Key, str] = {}
        for key in self.operand_keys:
            value = getattr(self, key)
            if isinstance(value, tuple):
                found |= {(key, index): name for index, name in enumerate(value)}
            elif isinstance(value, str):
                found[key,] = value
        return found

    def outputs(self, name: str) -> dict[Port, str]:
        """Returns the names of the tensors that the op writes, given its own name."""
        return {}

    def overwrites(self) -> dict[Port, Port]:
        """Returns the outputs that are written in place, and the operand that each changes."""
        return {}

    def earlier_ops(self) -> dict[Key, str]:
        """Returns the ops that it must follow even though it reads no output of theirs."""
        return {("after", index): name for index, name in enumerate(self.after)}

    def linked(self, ops: Mapping[str, "Op"], inputs: Collection[str]) -> Self:
        """Returns the op once it has looked up any other op that it refers to."""
        return self

    def state(self) -> dict[str, TensorSpec]:
        """Returns the inputs that the op brings with it, unless the workload declares them."""
        return {}

    # The passes call these in order. Each may raise `InputError` with a key inside the op.

    @abstractmethod
    def infer(self, context: Context) -> Types:
        """Checks the operands, and returns the type of each new tensor that the op writes."""

    def buffers(self, context: Context) -> dict[Port, str]:
        """Returns the names of the tensors that the op makes for its own use."""
        return {}

    def sequels(self, context: Context) -> list[Sequel]:
        """Returns the ops that finish its output, where its own kernels do only part of that."""
        return []

    def placements(self, context: Context) -> Shards:
        """Returns how each tensor is dealt out to the chips. One that is left out is replicated."""
        return {port: by_batch(context.type(port)) for port in context.types}

    def layouts(self, context: Context, memories: Memories) -> Needs:
        """Yields what each tensor that the kernels touch needs, in the order to place them.

        An op whose choices depend on the memories returns a copy of itself with those settled.
        """
        for port in context.names:
            yield Need(port)
        return None

    @abstractmethod
    def lower(self, context: Context, tensors: Arrangements, l1_room_bytes: int) -> Plan:
        """Decides which core does what, given how the tensors lie and each core's free L1."""

    def reference(self, context: Context, values: PortValues) -> Iterator[Expected]:
        """Yields what the op means, worked out from its operands and never from its plan."""
        return iter(())

    # Reports, `explain` and `tune` ask these of a lowered op.

    def resolved(self, context: Context, plan: Plan) -> dict[str, Any]:
        """Returns the keys that planning settled."""
        return {}

    def notes(self, context: Context) -> list[str]:
        return []

    def broken_rules(self, context: Context, plan: Plan) -> Iterator[BrokenRule]:
        """Yields each of TT-NN's rules that the plan breaks. Only chips that run TT-NN ask."""
        return iter(())

    def tables(self, context: Context, plan: Plan) -> dict[str, TableResult]:
        """Returns the figures of each table that the op looks up."""
        return {}

    def alternatives(self, context: Context, plan: Plan) -> Iterator[Alternative]:
        """Yields a few nearby settings, for `explain` to try."""
        return iter(())

    def search_space(
        self, context: Context, plan: Plan, *, any_fidelity: bool
    ) -> Iterator[Alternative]:
        """Yields every setting for `tune` to try."""
        return iter(())

    def completions(
        self, context: Context, plan: Plan, l1_room_bytes: int
    ) -> Iterator[tuple[dict[str, Any], Plan]]:
        """Yields the keys and the plan of each way to run on the same tensors as this plan."""
        yield {}, plan

    def ports(self) -> dict[Port, str]:
        """Returns the tensors that the op reads, by port."""
        return {port_of(key): name for key, name in self.operands().items()}

    def with_operands(self, names: Mapping[Port, str]) -> Self:
        """Returns a copy that reads the tensors of these names, which are given by port."""
        keys: dict[str, Any] = {}
        for key in self.operands():
            name, field = names[port_of(key)], str(key[0])
            keys[field] = (*keys.get(field, ()), name) if len(key) > 1 else name
        return self.model_copy(update=keys)

    def anonymous(self) -> Self:
        """Returns a copy that names no tensor or op, as a plan may hold it."""
        return self.model_copy(update=dict.fromkeys([*self.operand_keys, "after", "measured_ns"]))


class TensorOp(Op):
    """An op with an output, which `dtype` and `memory` describe."""

    dtype: DType | None = None
    memory: Memory = Memory()

    def outputs(self, name: str) -> dict[Port, str]:
        return {OUTPUT: name}

    def layouts(self, context: Context, memories: Memories) -> Needs:
        yield from super().layouts(context, memories)
        if OUTPUT in context.types and not self.overwrites():
            yield Need(OUTPUT, self.memory)
        return None

    def alternatives(self, context: Context, plan: Plan) -> Iterator[Alternative]:
        outputs = [port for port in self.outputs("") if port not in self.overwrites()]
        if len(outputs) == 1 and (layout := plan.tensors[outputs[0]].layout).buffer == "dram":
            memory = {"buffer": "l1", "pages": layout.described()["pages"]}
            yield Alternative("output in L1", {"memory": memory})


def port_of(key: Key) -> Port:
    return ".".join(map(str, key))


def by_batch(type: TensorType) -> Shard | None:
    """Returns the data-parallel placement: along the first axis of rows that is longer than 1."""
    return next((Shard(axis) for axis, size in enumerate(type.shape[:-1]) if size > 1), None)


def expected_rows(whole: Array, type: TensorType) -> Iterator[Expected]:
    """Yields a whole reference output a few rows at a time."""
    matrix = whole.reshape(type.rows, type.columns)
    for rows in chunks(type.rows, type.columns):
        yield Expected(OUTPUT, np.arange(rows.start, rows.stop), matrix[rows])
