"""Gives the workload's inputs the values of the file's constants, and warns where it cannot."""

import math
from collections import defaultdict
from itertools import accumulate
from operator import mul

import numpy as np

from shardsim.config.errors import InputError
from shardsim.importers.draft import Draft, Keys, Value
from shardsim.importers.mlir.origins import Loss, Origin
from shardsim.tensors.dtypes import Array, convert, is_block_float

MAX_LISTED = 300_000  # numbers and lists in one workload, since every run reads them as YAML


def give_values(draft: Draft, origins: dict[Value, Origin]) -> None:
    """Sets the `fill` or `values` of each constant, and adds a warning for each kind of loss."""
    made = {entry.output for entry in draft.entries if entry.op}
    used = dict.fromkeys(value for entry in draft.entries for value in entry.operands)
    shapes = {
        value: [draft.params.get(size, size) for size in value.keys["shape"]]
        for value in used
        if value in origins and value not in made
    }
    room, losses = MAX_LISTED, {}
    for value in sorted(shapes, key=lambda value: math.prod(shapes[value])):
        origin, shape = origins[value], shapes[value]
        numbers = _converted(origin.content, value.keys, shape)
        if isinstance(numbers, Loss):
            losses[value] = numbers
        elif not numbers.ndim:
            number = _plain(numbers)
            value.keys["fill"] = {"kind": "constant", "value": number} if number else "zeros"
        elif (cost := sum(accumulate(shape, mul))) <= room:
            room -= cost
            value.keys["values"] = _plain(np.resize(numbers, shape))
        else:
            losses[value] = Loss.TOO_LARGE
    by_loss = defaultdict(list)
    for value in filter(losses.__contains__, shapes):
        by_loss[losses[value]].append(origins[value])
    draft.warnings += [_warning(loss, each) for loss, each in by_loss.items()]


def _converted(content: Array | Loss, keys: Keys, shape: list[int]) -> Array | Loss:
    """Returns the numbers in the dtype of the tensor that has these keys, if they fit it."""
    if isinstance(content, Loss):
        return content
    if content.ndim and content.size != math.prod(shape):
        return Loss.UNREADABLE
    try:
        # A run rounds block floats itself, and they share exponents by their place in a tile.
        return convert(content, "f32" if is_block_float(keys["dtype"]) else keys["dtype"])
    except InputError:
        return Loss.UNREADABLE


def _plain(numbers: Array) -> object:
    """Returns nested lists of the shortest numbers that read back as the same values."""
    if numbers.dtype.kind in "iu" or numbers.dtype == np.float64:
        return numbers.tolist()
    return numbers.astype(np.float32).astype(str).astype(np.float64).tolist()


def _warning(loss: Loss, origins: list[Origin]) -> str:
    first, others = origins[0], len(origins) - 1
    cause = loss.value.format(place=first.place, through=first.through)
    more = f", as they do for {others:,} more like it" if others else ""
    return f"{cause}, so random values stand in{more}."
