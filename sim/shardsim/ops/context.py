"""What the planning passes tell an op, and what it asks of them."""

from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

from shardsim.config.errors import InputError
from shardsim.hardware.floorplan import FloorPlan
from shardsim.hardware.spec import Hardware
from shardsim.ops.plan import Arrangements, Port
from shardsim.tensors.dtypes import Ints
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import Memory
from shardsim.tensors.spec import TensorSpec
from shardsim.tensors.values import TensorType, Values

Result = TypeVar("Result")
Check = Callable[[Layout], None]  # raises `InputError` for a layout that an op cannot use

ANYWHERE = Memory()
TILES = Memory(pages="tiles")
ROWS = Memory(pages="rows")


class InputData(Protocol):
    """An input of the workload, whose values can be read while planning."""

    spec: TensorSpec
    type: TensorType
    files: list[Path]  # that its pattern matches, of which the first is simulated
    row_splits: Ints | None  # for text, where each line's values start and the last ends

    def batch(self, index: int) -> Self: ...

    def values(self) -> Values: ...

    def ids(self, limit: int | None, sorted: bool) -> Ints: ...

    def warnings(self) -> Iterable[str]: ...


@dataclass(frozen=True)
class Context:
    """The chip, and the type of each of an op's tensors. Every pass gives it to the op."""

    floor: FloorPlan
    seed: int
    name: str  # of the op
    names: Mapping[Port, str]  # of its operands, where two names of one tensor read the same
    types: Mapping[Port, TensorType] = field(default_factory=dict)  # outputs' too, once inferred
    inputs: Mapping[Port, InputData] = field(default_factory=dict)  # that no op has written
    earlier: Mapping[Port, "Context"] = field(default_factory=dict)  # of the ops that it names
    other_rounds: tuple["Context", ...] = ()  # that any alternative would be applied to as well
    _results: dict[object, Any] = field(default_factory=dict)

    @property
    def hardware(self) -> Hardware:
        return self.floor.hardware

    def type(self, port: Port) -> TensorType:
        # An input that names no dtype takes one when it is first read as ids.
        return self.inputs[port].type if port in self.inputs else self.types[port]

    def data(self, port: Port, batch: int = 0) -> InputData:
        """Returns an operand whose values the op's time depends on, as one of its files has it."""
        if port not in self.inputs:
            problem = f"'{self.names[port]}' is written by an op, but time depends on its values"
            raise InputError(problem, "give an entry of `tensors`")
        return self.inputs[port].batch(batch)

    def once(self, method: Callable[["Context"], Result]) -> Result:
        """Calls one of the op's methods, unless an earlier pass has, and returns its result."""
        if method.__name__ not in self._results:
            self._results[method.__name__] = method(self)
        result: Result = self._results[method.__name__]
        return result


class Memories(Protocol):
    """The state of the chip's memories when an op's turn comes to be laid out."""

    @property
    def l1_room_bytes(self) -> int:
        """Returns how much L1 each core has free for buffers."""

    def requested(self, port: Port) -> Memory:
        """Returns where an operand lies or, if no op has placed it, what the user asked for."""

    def fixed(self, port: Port) -> Layout | None:
        """Returns an operand's layout, if it is in place or the user has sized its shards."""

    def rehearse(self, needs: Generator["Need", Layout, Result]) -> "Rehearsal[Result]":
        """Answers some needs as the pass would, or raises its error, but places nothing."""

    def once(self, choose: Callable[[], Result]) -> Result:
        """Makes the op's choice, unless an equal op has made it among equal memories."""


@dataclass(frozen=True)
class Rehearsal(Generic[Result]):
    """Says what would come of laying an op out in one way."""

    result: Result  # that its generator returned
    tensors: Arrangements
    l1_room_bytes: int
    reshards: int  # that would be inserted before it


@dataclass(frozen=True)
class Need:
    """Asks for the tensor at a port to be laid out. The pass answers with its `Layout`.

    An output gets `memory`. An operand gets the same kind of pages, and a layout that passes
    `check`: an input that the user placed is refused if it does not pass, and any other tensor is
    resharded.
    """

    port: Port
    memory: Memory = ANYWHERE
    check: Check | None = None
    is_moved: bool = False  # whether an operand must lie just as `memory` says, by a reshard
    key: str = "memory"  # of the op, which gave `memory` and is blamed if that cannot be had
    view_of: Port | None = None  # an operand whose bytes the output may share, if none must move
    lent_by: Port | None = None  # an earlier op, whose tensor at the same port this op reads
