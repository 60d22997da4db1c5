"""`reshape`, which is a free view where no value has to move, and a copy otherwise."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from shardsim.config.errors import InputError
from shardsim.config.numbers import Integer
from shardsim.config.short_forms import sizes
from shardsim.ops.base import Needs, Operand
from shardsim.ops.context import Context, Memories, Need
from shardsim.ops.plan import OUTPUT, Arrangements, Plan, Port, PortValues, Summary, Tensors
from shardsim.ops.templates.regions import Piece, RegionOp
from shardsim.runtime.launch import Launch
from shardsim.tensors.dtypes import Array, Ints, is_block_float
from shardsim.tensors.memory import Memory
from shardsim.tensors.values import Stored, TensorType, Values

Integers = Annotated[
    tuple[Integer, ...],
    Field(max_length=8),
    BeforeValidator(sizes, json_schema_input_type=list[int | str] | int | str),
]


class Reshape(RegionOp):
    operand_keys: ClassVar = ("input",)

    input: Operand
    shape: Annotated[Integers, Field(description="the new shape, such as [32, -1]")]

    def output_type(self, inputs: list[TensorType]) -> TensorType:
        (given,) = inputs
        if self.shape.count(-1) > 1 or min(self.shape, default=0) < -1:
            fix = "use sizes from 0 up, and at most one -1 for whatever is left"
            raise InputError(f"{list(self.shape)} is not a shape", fix, "shape")
        known = math.prod(size for size in self.shape if size != -1)
        if not known and -1 in self.shape:
            problem = "-1 could stand for any size, since another size is 0"
            raise InputError(problem, f"give every size, such as [{given.size}]", "shape")
        shape = tuple(given.size // known if size == -1 else size for size in self.shape)
        if math.prod(shape) != given.size:
            problem = f"the {given.size:,} values of {given} do not fill {list(self.shape)}"
            example = [given.rows, given.columns]
            fix = f"use sizes whose product is {given.size}, such as {example}"
            raise InputError(problem, fix, "shape")
        return TensorType(shape, self.dtype or given.dtype)

    def layouts(self, context: Context, memories: Memories) -> Needs:
        layout = yield Need("input")
        memory = self.memory
        if not layout.tiled and not is_block_float(context.type(OUTPUT).dtype):
            memory = memory.filled_from(Memory(pages="rows"))
        yield Need(OUTPUT, memory, view_of="input")
        return None

    def exact(self, arrays: list[Array], output: TensorType) -> Array:
        return arrays[0].reshape(output.shape)

    def pieces(self, tensors: Arrangements, rows: Ints, columns: range) -> list[Piece]:
        """Cuts the rectangle's runs of flat positions wherever a row of the input ends."""
        width, out_width = tensors["input"].type.columns, tensors[OUTPUT].type.columns
        firsts, starts = rows * out_width + columns.start, np.arange(len(rows)) * len(columns)
        follows = np.append(False, np.diff(firsts) == len(columns))
        firsts, starts = firsts[~follows], starts[~follows]
        stops = firsts + np.diff(starts, append=len(rows) * len(columns))

        counts = (stops - 1) // width - firsts // width + 1
        run = np.repeat(np.arange(len(firsts)), counts)
        own_rows = firsts[run] // width + np.arange(len(run)) - (counts.cumsum() - counts)[run]
        lefts = np.maximum(firsts[run] - own_rows * width, 0)
        rights = np.minimum(stops[run] - own_rows * width, width)
        places = starts[run] + own_rows * width + lefts - firsts[run]
        spans = lefts * (width + 1) + rights
        groups = (np.flatnonzero(spans == span) for span in np.unique(spans))
        return [
            Piece("input", own_rows[at], range(lefts[at[0]], rights[at[0]]), places[at])
            for at in groups
        ]

    def shifts_values(self, tensors: Arrangements) -> bool:
        given, out = tensors["input"], tensors[OUTPUT]
        same_dtype = TensorType(out.type.shape, given.type.dtype)
        return given.reshaped(same_dtype, out.placement) is None


@dataclass(frozen=True, eq=False)
class ViewPlan(Plan):
    """The plan of an op whose output shares the bytes of its one operand, and so has no kernels."""

    @property
    def has_equal_chips(self) -> bool:
        return True

    def summarize(self) -> Summary:
        return Summary((), host_bytes=self.tensors[OUTPUT].type.host_bytes)

    def kernels(self, launch: Launch, tensors: Tensors) -> None:
        """Starts nothing, since no value moves."""

    def compute(self, values: PortValues) -> dict[Port, Values]:
        (source,), type = values.values(), self.tensors[OUTPUT].type
        return {OUTPUT: Stored(source.dense().reshape(type.shape), type.dtype)}
