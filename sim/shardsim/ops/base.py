"""What every op provides, and what it is given.

An `Op` is what the user wrote. Planning it at a `Site` gives a `Plan`, or refuses it. The plan
alone gives both the time, through its kernels, and the values.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Protocol, Self

from pydantic import BeforeValidator, Field, ValidationInfo

from shardsim.config.errors import Key
from shardsim.config.model import Settings, Text, Texts, one_of
from shardsim.config.numbers import Nanoseconds, evaluate
from shardsim.hardware.floorplan import FloorPlan
from shardsim.hardware.spec import Hardware
from shardsim.results.records import TableResult
from shardsim.tensors.dtypes import Array, DType, Ints
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import Memory
from shardsim.tensors.spec import TensorSpec
from shardsim.tensors.tensor import Tensor
from shardsim.tensors.values import TensorType, Values

if TYPE_CHECKING:
    from shardsim.hardware.launch import Launch


def _number_or_name(value: object, info: ValidationInfo) -> object:
    params = info.context or {}
    if isinstance(value, str) and value.isidentifier() and value not in params:
        return value
    return evaluate(value, params)


Operand = Annotated[Text, Field(description="a tensor's name")]
Scalar = Annotated[int | float | str, BeforeValidator(_number_or_name)]
EngineName = Literal["dense", "sparse"]
Engine = Annotated[EngineName, one_of(EngineName)]
Tensors = Mapping[str, Values]

HOST_BYTES_PER_VALUE = 12  # as stored, and in float64
TILES = Memory(pages="tiles")
ROWS = Memory(pages="rows")


class Site(Protocol):
    """The chip and the tensors, as they are when one op's turn comes to be planned."""

    name: str
    seed: int
    hardware: Hardware
    floor: FloorPlan

    def type_of(self, name: str) -> TensorType: ...

    def wish_of(self, name: str) -> Memory:
        """Where a tensor lies or, if no op has placed it yet, what the user said of that."""

    def layout_of(self, name: str, split_axis: int | None) -> Layout | None:
        """Its layout, if it is in place or the user has sized its shards."""

    def same_tensor(self, name: str, other: str) -> bool:
        """Two names mean one tensor after an op that works in place."""

    def known(self, name: str, batch: int = 0) -> Array:
        """An input's values, for those that time depends on."""

    def ids(self, name: str, limit: int | None, batch: int = 0, *, sorted: bool = False) -> Ints:
        """Likewise, as whole numbers. `limit` and `sorted` complete a fill that leaves them out."""

    def row_splits(self, name: str, batch: int = 0) -> Ints | None:
        """For an input read from text, where each line's values start and the last end."""

    def batches(self, name: str) -> list[str]:
        """The files that an input's pattern matches. The first is the one that is simulated."""

    def plan_of(self, op: str) -> "Plan": ...

    def operand(
        self,
        name: str,
        prefer: Memory,
        *,
        split_axis: int | None = None,
        check: Callable[[Layout], None] | None = None,
    ) -> Tensor:
        """The tensor in place, in pages of the preferred kind and a layout that passes `check`.

        An input that the user placed is refused if it does not pass; any other is resharded.
        """

    def reread(self, tensors: list[Tensor]) -> None:
        """Keeps an earlier op's own buffers in DRAM alive for this one."""

    def output(
        self, type: TensorType, memory: Memory, *, split_axis: int | None = None, suffix: str = ""
    ) -> Tensor:
        """Room for the op's output, or for the one called `OP.suffix`."""

    def overwrite(self, name: str, tensor: Tensor, suffix: str = "") -> None:
        """Makes `tensor`, which is the operand `name` in place, the op's output."""

    def l1_room_bytes(self, cores: Iterable[int]) -> int:
        """What all those cores have free for buffers."""


@dataclass(frozen=True)
class Expected:
    """Some rows of an output, in float64."""

    output: str
    rows: Ints
    values: Array


@dataclass(frozen=True)
class Facts:
    """What scheduling and reports need to know of a plan."""

    cores: tuple[int, ...]  # on each chip, and held for the whole op
    chosen: dict[str, Any] = field(default_factory=dict)  # op keys, as the plan settled them
    flops: int = 0
    l1_buffer_bytes: int = 0
    buffer_cores: tuple[int, ...] = ()  # that hold those buffers, if not all of `cores`
    passes: float = 1  # of the matrix unit over each multiply-add
    imbalance: float = 1  # the busiest core's work over the mean
    tables: dict[str, TableResult] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    is_given: bool = False  # whether its time is given, rather than simulated
    # Estimates, by which a run that is too large for the host is refused before it starts.
    requests: int = 0  # on all chips, if far more than two for each page of the output
    host_bytes: int = 0  # to compute and check the values


class Plan(ABC):
    @property
    @abstractmethod
    def facts(self) -> Facts: ...

    @abstractmethod
    def kernels(self, launch: "Launch") -> None:
        """Starts the op's kernels on every chip."""

    @abstractmethod
    def compute(self, tensors: Tensors) -> dict[str, Values]:
        """The values of each tensor that the op writes, split and rounded as planned."""

    @abstractmethod
    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        """What the op means, worked out from its operands without regard to the plan."""


class Op(Settings, ABC):
    operand_keys: ClassVar[tuple[str, ...]] = ()

    op: str
    after: Texts = ()
    measured_ns: Nanoseconds | None = None

    def operands(self) -> dict[Key, str]:
        """The tensors that the op reads, by the key that names each."""
        found: dict[Key, str] = {}
        for key in self.operand_keys:
            value = getattr(self, key)
            if isinstance(value, tuple):
                found |= {(key, index): name for index, name in enumerate(value)}
            elif isinstance(value, str):
                found[key,] = value
        return found

    def earlier_ops(self) -> dict[Key, str]:
        """The ops that it must follow even though it reads no output of theirs."""
        return {("after", index): name for index, name in enumerate(self.after)}

    def outputs(self, name: str) -> list[str]:
        return []

    def overwrites(self) -> list[str]:
        """The operands that it changes in place."""
        return []

    def linked(self, ops: Mapping[str, "Op"], inputs: Collection[str]) -> Self:
        """The op, once it has looked up any other op that it refers to."""
        return self

    def state(self) -> dict[str, TensorSpec]:
        """Inputs that the op brings with it, unless the workload declares them."""
        return {}

    @abstractmethod
    def plan(self, site: Site) -> Plan:
        """Raises `InputError`, with a key inside the op, if the op cannot run as written."""


class TensorOp(Op):
    """An op with an output, which `dtype` and `memory` describe."""

    dtype: DType | None = None
    memory: Memory = Memory()

    def outputs(self, name: str) -> list[str]:
        return [name]
