"""Plans a workload op by op, placing tensors and inserting reshards. Nothing here simulates."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from numpy.typing import ArrayLike

from shardsim.config.errors import InputError, under
from shardsim.config.integers import ceil_div
from shardsim.hardware.floorplan import FloorPlan
from shardsim.hardware.spec import MAX_CHIPS
from shardsim.ops.base import Plan
from shardsim.ops.concat import CopyPlan, Reshard
from shardsim.simulation.agenda import Agenda, Task
from shardsim.simulation.allocation import L1, allocate_dram, dram_refusal
from shardsim.simulation.inputs import Input, read_inputs
from shardsim.simulation.limits import check_requests
from shardsim.simulation.workload import Workload
from shardsim.tensors.dtypes import Array, Ints
from shardsim.tensors.layout import Layout, lay_out
from shardsim.tensors.memory import Memory
from shardsim.tensors.tensor import Tensor
from shardsim.tensors.values import TensorType

Check = Callable[[Layout], None]


def plan_workload(workload: Workload, given: Mapping[str, ArrayLike]) -> Agenda:
    with workload.document.locating():
        inputs = read_inputs(workload, given)
        planner = _Planner(workload, inputs)
        agenda = planner.run(early=[])
        # An input is placed by the first op to use it, but takes up L1 from the very start.
        if planner.placed_l1_late and workload.resident_inputs:
            in_l1 = [tensor for tensor in agenda.placed_inputs if tensor.layout.buffer == "l1"]
            agenda = _Planner(workload, inputs).run(early=in_l1)
        allocate_dram(agenda)
        check_requests(agenda)
    return agenda


class _Planner:
    """Is the `Site` of each op in turn; see there for what each public method does."""

    def __init__(self, workload: Workload, inputs: dict[str, Input]) -> None:
        self.name = ""
        self.seed, self.hardware = workload.seed, workload.hardware
        self.floor = FloorPlan.of(workload.hardware)
        self.placed_l1_late = False
        self._workload, self._inputs = workload, inputs
        self._agenda = Agenda(workload, self.floor, inputs)
        self._l1 = L1(workload.hardware)
        self._copies: dict[str, list[Tensor]] = {}  # of each live tensor, the original first
        self._stale: list[Tensor] = []
        self._last_use = {
            name: turn
            for turn, op in enumerate(workload.ops.values())
            for name in op.operands().values()
        }
        self._reads: list[Tensor] = []
        self._writes: list[Tensor] = []

    def run(self, early: list[Tensor]) -> Agenda:
        ops = self._workload.ops
        for tensor in early:
            self._place_input(tensor)
        for name in self._inputs:
            if name not in self._last_use and name not in self._copies:
                self._place_input(self._input_tensor(name, self.wish_of(name), None))
        for turn, (self.name, op) in enumerate(ops.items()):
            self._reads, self._writes = [], []
            with under("ops", self.name):
                plan = op.plan(self)
            self._agenda.add(Task(self.name, op, plan, self._reads, self._writes))
            self._free_after(turn)
        return self._agenda

    def type_of(self, name: str) -> TensorType:
        name = self._root(name)
        return self._inputs[name].type if name in self._inputs else self._copies[name][0].type

    def wish_of(self, name: str) -> Memory:
        name = self._root(name)
        if name in self._copies:
            return Memory.parse(self._copies[name][0].layout.described())
        return self._inputs[name].spec.memory

    def layout_of(self, name: str, split_axis: int | None) -> Layout | None:
        name = self._root(name)
        if name in self._copies:
            return self._copies[name][0].layout
        wish = self.wish_of(name)
        return self._input_tensor(name, wish, split_axis).layout if wish.sizes_shards else None

    def same_tensor(self, name: str, other: str) -> bool:
        return self._root(name) == self._root(other)

    def known(self, name: str, batch: int = 0) -> Array:
        return self._untouched_input(name).batch(batch).values().dense()

    def ids(self, name: str, limit: int | None, batch: int = 0, *, sorted: bool = False) -> Ints:
        return self._untouched_input(name).batch(batch).ids(limit, sorted)

    def row_splits(self, name: str, batch: int = 0) -> Ints | None:
        return self._untouched_input(name).batch(batch).row_splits

    def batches(self, name: str) -> list[str]:
        return [str(path) for path in self._untouched_input(name).files]

    def plan_of(self, op: str) -> Plan:
        return next(task.plan for task in self._agenda.tasks if task.name == op)

    def operand(
        self,
        name: str,
        prefer: Memory,
        *,
        split_axis: int | None = None,
        check: Check | None = None,
    ) -> Tensor:
        name = self._root(name)
        axis = self._axis(self.type_of(name), split_axis)
        copies = [copy for copy in self._copies.get(name, []) if copy.split_axis == axis]
        if self._is_untouched_input(name):
            if not copies:
                wish = self._inputs[name].spec.memory
                copies = [self._input_tensor(name, wish.filled_from(prefer), split_axis)]
                self._place_input(copies[0])
            if check and not self._agenda.users_of(copies[0]) and copies[0] not in self._reads:
                with self._blaming_input(name, "memory"):
                    check(copies[0].layout)
        suitable = (copy for copy in copies if _suits(copy.layout, prefer, check))
        self._reads.append(next(suitable, None) or self._reshard(name, prefer, split_axis))
        return self._reads[-1]

    def reread(self, tensors: list[Tensor]) -> None:
        self._reads += tensors

    def output(
        self, type: TensorType, memory: Memory, *, split_axis: int | None = None, suffix: str = ""
    ) -> Tensor:
        self._check_dtype(type)
        with under("memory"):
            tensor = self._tensor(self._output_name(suffix), type, memory, split_axis)
            self._keep(tensor.name, tensor)
        self._writes.append(tensor)
        return tensor

    def overwrite(self, name: str, tensor: Tensor, suffix: str = "") -> None:
        alias = self._output_name(suffix)
        name = self._agenda.aliases[alias] = self._root(name)
        self._last_use[name] = max(self._last_use[name], self._last_use.get(alias, 0))
        self._stale += [copy for copy in self._copies[name] if copy is not tensor]
        self._copies[name] = [tensor]
        self._writes.append(tensor)

    def l1_room_bytes(self, cores: Iterable[int]) -> int:
        return self._l1.room_bytes(cores)

    def _output_name(self, suffix: str) -> str:
        return f"{self.name}.{suffix}" if suffix else self.name

    def _root(self, name: str) -> str:
        return self._agenda.aliases.get(name, name)

    def _is_untouched_input(self, name: str) -> bool:
        return name in self._inputs and name not in self._agenda.aliases.values()

    def _untouched_input(self, name: str) -> Input:
        if not self._is_untouched_input(name):
            problem = f"'{name}' is written by an op, but time depends on its values"
            raise InputError(problem, "give an entry of `tensors`")
        return self._inputs[name]

    def _axis(self, type: TensorType, split_axis: int | None) -> int | None:
        if split_axis is None or self.hardware.chips == 1 or not type.shape[split_axis]:
            return None
        return split_axis % len(type.shape)

    def _tensor(
        self, name: str, type: TensorType, memory: Memory, split_axis: int | None
    ) -> Tensor:
        axis, shape, chips = self._axis(type, split_axis), list(type.shape), self.hardware.chips
        if axis is not None:
            shape[axis] = ceil_div(shape[axis], chips)
        layout = lay_out(replace(type, shape=tuple(shape)), memory, self.floor.buffers)
        divisible = split_axis is not None
        return Tensor(name, type, layout, axis, divisible, chips, self.floor.memories_per_chip)

    def _input_tensor(self, name: str, memory: Memory, split_axis: int | None) -> Tensor:
        with self._blaming_input(name):
            self._check_dtype(self.type_of(name))
            with under("memory"):
                return self._tensor(name, self.type_of(name), memory, split_axis)

    def _place_input(self, tensor: Tensor) -> None:
        with self._blaming_input(tensor.name, "memory"):
            self._keep(tensor.name, tensor)
        self._agenda.placed_inputs.append(tensor)
        self.placed_l1_late |= tensor.layout.buffer == "l1" and bool(self._agenda.tasks)

    def _reshard(self, name: str, memory: Memory, split_axis: int | None) -> Tensor:
        source, taken = self._copies[name][0], {task.name for task in self._agenda.tasks}
        label = f"{self.name}.reshard.{name}"
        while label in taken or label in self._workload.ops:
            label += "'"
        copy = self._tensor(label, source.type, memory, split_axis)
        self._keep(name, copy)
        op = Reshard(op="reshard", input=name, after=self._workload.ops[self.name].after)
        plan = CopyPlan(self, [name], [source], copy)
        self._agenda.add(Task(label, op, plan, [source], [copy], inserted=True))
        return copy

    def _keep(self, name: str, tensor: Tensor) -> None:
        if tensor.layout.buffer == "l1":
            self._l1.allocate(tensor)
        elif self._is_hopeless(tensor):
            raise dram_refusal(self._agenda, [tensor])
        self._copies.setdefault(name, []).append(tensor)

    def _is_hopeless(self, tensor: Tensor) -> bool:
        """So large that planning around it could take long, only for DRAM to refuse it later."""
        could_be_split = tensor.divisible and tensor.name in self._inputs
        room_bytes = self.hardware.dram.channel_bytes * (MAX_CHIPS if could_be_split else 2)
        return tensor.layout.bytes_per_holder > room_bytes

    def _free_after(self, turn: int) -> None:
        for name in [name for name in self._copies if self._last_use.get(name, 0) <= turn]:
            self._stale += self._copies.pop(name)
        while self._stale:
            self._l1.free(self._stale.pop())

    def _check_dtype(self, type: TensorType) -> None:
        if type.dtype not in self.hardware.dtypes:
            fix = f"use one of {', '.join(self.hardware.dtypes)}, or --hw reference"
            raise InputError(f"{self.hardware.name} has no {type.dtype}", fix, "dtype")

    @contextmanager
    def _blaming_input(self, name: str, *key: str) -> Iterator[None]:
        with self._workload.document.locating(), under("tensors", name, *key):
            yield


def _suits(layout: Layout, prefer: Memory, check: Check | None) -> bool:
    if prefer.pages is not None and layout.tiled != (prefer.pages == "tiles"):
        return False
    try:
        if check:
            check(layout)
    except InputError:
        return False
    return True
