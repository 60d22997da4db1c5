"""`slice` and `write_slice`, which read and write a box-shaped part of a tensor."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Annotated, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from shardsim.config.errors import InputError
from shardsim.config.numbers import Integer
from shardsim.config.short_forms import sizes
from shardsim.ops.base import Expected, Operand, Types
from shardsim.ops.common import overlap
from shardsim.ops.context import Context
from shardsim.ops.plan import OUTPUT, Arrangements, Port, PortValues
from shardsim.ops.templates.rectangles import Box, box_region, row_indices, rows_at
from shardsim.ops.templates.regions import Piece, RegionOp
from shardsim.tensors.dtypes import TILE, Array, Ints, convert, is_block_float
from shardsim.tensors.memory import Memory
from shardsim.tensors.tensor import Arrangement
from shardsim.tensors.values import TensorType, chunks

# A position along each axis, from the first on. One that is null or left out has its default.
Positions = Annotated[
    tuple[Integer | None, ...],
    Field(max_length=8),
    BeforeValidator(sizes, json_schema_input_type=list[int | str | None] | int | str),
]


class Slice(RegionOp):
    """Copies `input[start:stop]` along every axis, by NumPy's rules."""

    operand_keys: ClassVar = ("input",)

    input: Operand
    start: Positions = ()
    stop: Positions = ()

    def output_type(self, inputs: list[TensorType]) -> TensorType:
        (given,) = inputs
        _check_count(self.start, given, "start")
        _check_count(self.stop, given, "stop")
        return TensorType(tuple(map(len, self._box(given))), self.dtype or given.dtype)

    def exact(self, arrays: list[Array], output: TensorType) -> Array:
        return np.asarray(arrays[0][self._slices()])

    def reference(self, context: Context, values: PortValues) -> Iterator[Expected]:
        """Reads only the rows that the slice covers, since the input may be a huge table."""
        given = context.type("input")
        rows, columns = box_region(given.shape, self._box(given))
        for chunk in chunks(len(rows), given.columns):
            expected = values["input"].rows(rows[chunk])[:, columns.start : columns.stop]
            yield Expected(OUTPUT, np.arange(chunk.start, chunk.stop), expected)

    def excerpts(self, tensors: Arrangements) -> dict[Port, Box]:
        return {"input": self._box(tensors["input"].type)}

    def pieces(self, tensors: Arrangements, rows: Ints, columns: range) -> list[Piece]:
        given = tensors["input"].type
        *outer, left = [span.start for span in self._box(given)] or [0]
        indices = row_indices(tensors[OUTPUT].type.shape, rows) + np.array(outer, int)[:, None]
        own_columns = range(left + columns.start, left + columns.stop)
        starts = np.arange(len(rows)) * len(columns)
        return [Piece("input", rows_at(given.shape, indices), own_columns, starts)]

    def shifts_values(self, tensors: Arrangements) -> bool:
        return _starts_inside_tiles(self._box(tensors["input"].type))

    def _slices(self) -> tuple[slice, ...]:
        return tuple(slice(start, stop) for start, stop in zip_longest(self.start, self.stop))

    def _box(self, type: TensorType) -> Box:
        slices = zip_longest(type.shape, self._slices())
        return tuple(range(size)[each or slice(None)] for size, each in slices)


class WriteSlice(RegionOp):
    """Writes `input` over a part of `into`, in place, as an update of a KV cache does."""

    operand_keys: ClassVar = ("input", "into")

    input: Operand
    into: Operand
    start: Positions = ()

    def overwrites(self) -> dict[Port, Port]:
        return {OUTPUT: "into"}

    def infer(self, context: Context) -> Types:
        if context.names["input"] == context.names["into"]:
            problem = "the op would read what it writes"
            raise InputError(problem, "give a slice of it, or another tensor", "input")
        return super().infer(context)

    def output_type(self, inputs: list[TensorType]) -> TensorType:
        part, whole = inputs
        # The workload in a report states the dtype of every output, and must run again.
        if self.dtype not in (None, whole.dtype) or self.memory != Memory():
            key = "dtype" if self.memory == Memory() else "memory"
            fix = f"remove {key}, and set it on '{self.into}' instead"
            raise InputError("the output is `into` itself", fix, key)
        if len(part.shape) != len(whole.shape):
            fix = f"reshape it to {len(whole.shape)} axes"
            if len(part.shape) < len(whole.shape):
                fix += f", such as {[1] * (len(whole.shape) - len(part.shape)) + list(part.shape)}"
            raise InputError(f"it is {part}, and into is {whole}", fix, "input")
        _check_count(self.start, whole, "start")
        for axis, (span, room) in enumerate(zip(self._box(part, whole), whole.shape, strict=True)):
            if len(span) > room:
                problem = f"along axis {axis}, {part} is longer than into, which is {whole}"
                fix = f"slice it, or make that axis of into {max(span.stop, len(span))} long"
                raise InputError(problem, fix, "input")
            if span.start < 0 or span.stop > room:
                problem = f"{len(span)} values from {self.start[axis]} do not fit axis {axis}"
                fix = f"start at 0 to {room - len(span)}, or make that axis of into longer"
                raise InputError(f"{problem} of {whole}", fix, ("start", axis))
        return whole

    def exact(self, arrays: list[Array], output: TensorType) -> Array:
        return arrays[0]

    def reference(self, context: Context, values: PortValues) -> Iterator[Expected]:
        """Yields only the rows that the op touches, since its error would be lost among all."""
        part, whole = context.type("input"), context.type("into")
        rows, columns = box_region(whole.shape, self._box(part, whole))
        expected = values["into"].rows(rows).astype(np.float64)
        expected[:, columns.start : columns.stop] = self.exact([values["input"].matrix()], whole)
        yield Expected(OUTPUT, rows, expected)

    def window(self, tensors: Arrangements) -> Box:
        return self._box(tensors["input"].type, tensors["into"].type)

    def excerpts(self, tensors: Arrangements) -> dict[Port, Box]:
        return {"into": self.window(tensors)}

    def pieces(self, tensors: Arrangements, rows: Ints, columns: range) -> list[Piece]:
        """Reads the old tiles too where the new values fill them only in part."""
        whole, box = tensors["into"], self.window(tensors)
        pieces = self._new_pieces(tensors, rows, columns)
        if not whole.layout.tiled or not box:
            return pieces
        is_partial = _in_partial_tiles(whole, box, rows)
        if is_partial.any():
            pieces.append(Piece("into", rows[is_partial], columns))
        if not is_partial.all():
            edges = (overlap(columns, edge) for edge in _partial_tile_columns(whole, box[-1]))
            pieces += [Piece("into", rows[~is_partial], edge) for edge in edges if edge]
        return pieces

    def block(self, tensors: Arrangements, values: PortValues, rows: Ints, columns: range) -> Array:
        """Converts only the new values, since the old ones may not survive a common dtype."""
        dtype = tensors["into"].type.dtype
        block = Piece("into", rows, columns).read(values)
        if is_block_float(dtype):  # old and new values share exponents, so they round together
            block, dtype = block.astype(np.float32), "f32"
        for piece in self._new_pieces(tensors, rows, columns):
            assert piece.starts is not None
            first = piece.starts[0]
            block[:, first : first + len(piece.columns)] = convert(piece.read(values), dtype)
        return block

    def shifts_values(self, tensors: Arrangements) -> bool:
        return _starts_inside_tiles(self.window(tensors))

    def _new_pieces(self, tensors: Arrangements, rows: Ints, columns: range) -> list[Piece]:
        """Returns the part of `input` that lands in those rows and columns, if any does."""
        *outer, span = self.window(tensors) or (range(1),)
        if not (shared := overlap(columns, span)):
            return []
        origin = np.array([each.start for each in outer], int)[:, None]
        indices = row_indices(tensors["into"].type.shape, rows) - origin
        own_columns = range(shared.start - span.start, shared.stop - span.start)
        starts = np.arange(len(rows)) * len(columns) + shared.start - columns.start
        return [Piece("input", rows_at(tensors["input"].type.shape, indices), own_columns, starts)]

    def _box(self, part: TensorType, whole: TensorType) -> Box:
        box = []
        for start, size, room in zip_longest(self.start, part.shape, whole.shape):
            first = start + room if start and start < 0 else start or 0
            box.append(range(first, first + size))
        return tuple(box)


def _check_count(positions: tuple[int | None, ...], type: TensorType, key: str) -> None:
    if len(positions) > len(type.shape):
        fix = f"give at most {len(type.shape)}, from the first axis on"
        problem = f"it has {len(positions)} positions, for {type}"
        raise InputError(problem, fix if type.shape else f"remove {key}", key)


def _starts_inside_tiles(box: Box) -> bool:
    return any(span.start % TILE for span in box[-2:])


def _in_partial_tiles(tensor: Arrangement, box: Box, rows: Ints) -> Array:
    """Tells for each row whether its tiles also hold rows that are outside the box."""
    if len(box) < 2:
        return np.zeros(len(rows), bool)
    # Tiles are counted from the top of each chip's part, which need not be a multiple of 32.
    height, part_height = tensor.type.height, tensor.layout.type.height
    part, row = np.divmod(rows % height, part_height)
    top = part * part_height + row // TILE * TILE
    bottom = np.minimum(top + TILE, np.minimum((part + 1) * part_height, height))
    is_partial: Array = (top < box[-2].start) | (bottom > box[-2].stop)
    return is_partial


def _partial_tile_columns(tensor: Arrangement, span: range) -> list[range]:
    """Returns the columns of the tiles that a span begins or ends inside."""
    ends = [end for end in (span.start, span.stop) if end % TILE and end < tensor.type.columns]
    return [range(end // TILE * TILE, end // TILE * TILE + TILE) for end in ends]
