"""`slice` and `write_slice`, which read and write a box-shaped part of a tensor."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from shardsim.config.errors import InputError
from shardsim.ops.base import Expected, Operand, Types
from shardsim.ops.common import overlap
from shardsim.ops.context import Context
from shardsim.ops.plan import OUTPUT, Arrangements, Port, PortValues
from shardsim.ops.reshape import Integers
from shardsim.ops.templates.rectangles import Box, box_region, row_indices, rows_at
from shardsim.ops.templates.regions import Piece, RegionOp
from shardsim.tensors.dtypes import TILE, Array, Ints
from shardsim.tensors.values import TensorType


class Slice(RegionOp):
    operand_keys: ClassVar = ("input",)

    input: Operand
    start: Integers = ()
    stop: Integers = ()

    def output_type(self, inputs: list[TensorType]) -> TensorType:
        box = self._box(inputs[0])
        return TensorType(tuple(map(len, box)), self.dtype or inputs[0].dtype)

    def exact(self, arrays: list[Array], output: TensorType) -> Array:
        starts, stops = (
            [*given, *[None] * (arrays[0].ndim - len(given))] for given in (self.start, self.stop)
        )
        return np.asarray(arrays[0][tuple(map(slice, starts, stops))])

    def pieces(self, tensors: Arrangements, rows: Ints, columns: range) -> list[Piece]:
        given = tensors["input"].type
        *outer, left = [span.start for span in self._box(given)] or [0]
        indices = row_indices(tensors[OUTPUT].type.shape, rows) + np.array(outer, int)[:, None]
        own_columns = range(left + columns.start, left + columns.stop)
        starts = np.arange(len(rows)) * len(columns)
        return [Piece("input", rows_at(given.shape, indices), own_columns, starts)]

    def shifts_values(self, tensors: Arrangements) -> bool:
        return _starts_inside_tiles(self._box(tensors["input"].type))

    def _box(self, type: TensorType) -> Box:
        starts = _positions(self.start, type, (0,) * len(type.shape), "start")
        stops = _positions(self.stop, type, type.shape, "stop")
        for axis, (start, stop) in enumerate(zip(starts, stops, strict=True)):
            if stop < start:
                problem = f"axis {axis} would stop at {stop}, before its start at {start}"
                raise InputError(problem, f"use {start} to {type.shape[axis]}", ("stop", axis))
        return tuple(map(range, starts, stops))


class WriteSlice(RegionOp):
    """Writes `input` over a part of `into`, in place, as an update of a KV cache does."""

    operand_keys: ClassVar = ("input", "into")

    input: Operand
    into: Operand
    start: Integers = ()

    def overwrites(self) -> dict[Port, Port]:
        return {OUTPUT: "into"}

    def infer(self, context: Context) -> Types:
        if context.names["input"] == context.names["into"]:
            problem = "the op would read what it writes"
            raise InputError(problem, "give a slice of it, or another tensor", "input")
        return super().infer(context)

    def output_type(self, inputs: list[TensorType]) -> TensorType:
        if keys := self.model_fields_set & {"dtype", "memory"}:
            key = min(keys)
            raise InputError("the output is `into` itself", f"set {key} on that tensor", key)
        self._box(*inputs)
        return inputs[1]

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

    def pieces(self, tensors: Arrangements, rows: Ints, columns: range) -> list[Piece]:
        """Reads the old tiles too where the new values fill them only in part."""
        whole, box = tensors["into"], self.window(tensors)
        *outer, span = box or (range(1),)
        origin = np.array([each.start for each in outer], int)[:, None]
        own_rows = rows_at(
            tensors["input"].type.shape, row_indices(whole.type.shape, rows) - origin
        )
        starts, pieces = np.arange(len(rows)) * len(columns), []
        ends = zip(box[-2:], whole.type.shape[-2:], strict=True)
        ends_inside_tiles = any(each.stop % TILE and each.stop < size for each, size in ends)
        if whole.layout.tiled and (_starts_inside_tiles(box) or ends_inside_tiles):
            pieces.append(Piece("into", rows, columns, starts))
        if shared := overlap(columns, span):
            own_columns = range(shared.start - span.start, shared.stop - span.start)
            places = starts + shared.start - columns.start
            pieces.append(Piece("input", own_rows, own_columns, places))
        return pieces

    def shifts_values(self, tensors: Arrangements) -> bool:
        return _starts_inside_tiles(self.window(tensors))

    def _box(self, part: TensorType, whole: TensorType) -> Box:
        if len(part.shape) != len(whole.shape):
            fix = f"reshape it to {len(whole.shape)} axes, with 1 for each that it lacks"
            raise InputError(f"it is {part}, and into is {whole}", fix, "input")
        starts = _positions(self.start, whole, (0,) * len(whole.shape), "start")
        for axis, (start, size, room) in enumerate(
            zip(starts, part.shape, whole.shape, strict=True)
        ):
            if start + size > room:
                problem = f"along axis {axis}, {size} values from {start} run past {whole}"
                fix = f"make that axis of into at least {start + size} long"
                if size <= room:
                    fix = f"start at {room - size} or before, or {fix}"
                raise InputError(problem, fix, ("start", axis))
        return tuple(range(start, start + n) for start, n in zip(starts, part.shape, strict=True))


def _positions(
    given: tuple[int, ...], type: TensorType, defaults: tuple[int, ...], key: str
) -> list[int]:
    """Returns a position along each axis. A negative one counts from the end."""
    if len(given) > len(type.shape):
        problem = f"it has {len(given)} positions, for {type}"
        raise InputError(problem, f"give at most {len(type.shape)}, from the first axis on", key)
    positions = list(defaults)
    for axis, (position, size) in enumerate(zip(given, type.shape, strict=False)):
        if not -size <= position <= size:
            problem = f"{position} is outside axis {axis} of {type}"
            raise InputError(problem, f"use {-size} to {size}", (key, axis))
        positions[axis] = position + size if position < 0 else position
    return positions


def _starts_inside_tiles(box: Box) -> bool:
    return any(span.start % TILE for span in box[-2:])
