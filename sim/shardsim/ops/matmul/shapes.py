"""Works out a matmul's problem from its operands' shapes, by its indexing maps or NumPy's rules."""

import math
from dataclasses import replace
from itertools import dropwhile

import numpy as np

from shardsim.config.errors import InputError
from shardsim.ops.matmul.maps import Maps, split_maps
from shardsim.ops.matmul.problem import LHS, OUT, RHS, Problem, Shape

_KEYS = ("lhs", "rhs", "init")


def problem_of(short_maps: str | None, shapes: list[Shape]) -> Problem:
    """Returns the problem whose sizes follow from the shapes of lhs, rhs and any init."""
    if short_maps:
        return _by_maps(split_maps(short_maps), shapes)
    problem = _as_numpy(shapes[LHS], shapes[RHS])
    if len(shapes) <= OUT:
        return problem
    if _without_leading_ones(shapes[OUT]) != _without_leading_ones(problem.output_shape):
        wanted = list(problem.output_shape)
        text = f"its shape is {list(shapes[OUT])}, but the product's is {wanted}"
        fix = f"use shape {wanted}, or set indexing_maps if an operand is transposed"
        raise InputError(text, fix, "init")
    return replace(problem, output_shape=shapes[OUT])


def _as_numpy(lhs: Shape, rhs: Shape) -> Problem:
    """Follows `numpy.matmul`, in which a vector is a row on the left and a column on the right."""
    for key, shape in zip(_KEYS, (lhs, rhs), strict=False):
        if not shape:
            raise InputError("it is one number", "use an elementwise multiply", key)
    kept = "m" * (len(lhs) > 1) + "n" * (len(rhs) > 1)
    maps = "bmk" if "m" in kept else "k", "bkn" if "n" in kept else "k", "b" + kept
    sizes, batches = _matched(maps, [lhs, rhs])
    shape = (*batches[OUT], *(sizes[loop] for loop in kept))
    # A vector is stored as one row of a matrix, and so is a result that has lost M or N.
    out = "b" + kept if math.prod(batches[OUT]) != 1 else "nm" if kept == "m" else "mn"
    stored = "bmk", "bkn" if "n" in kept else "bnk", out
    return _problem(stored, {"m": 1, "n": 1} | sizes, batches, shape)


def _by_maps(maps: Maps, shapes: list[Shape]) -> Problem:
    """Follows linalg, except that `b` stands for any number of axes, which broadcast."""
    for key, loops, shape in zip(_KEYS, maps, shapes, strict=False):
        has_spare_axes = "b" not in loops and any(size != 1 for size in shape[: -len(loops)])
        if len(shape) < len(loops.removeprefix("b")) or has_spare_axes:
            fix = f"give it {len(loops)} axes, or set indexing_maps, such as bmk,kn->bmn"
            raise InputError(f"its shape {list(shape)} is not ({', '.join(loops)})", fix, key)
    sizes, batches = _matched(maps, shapes)
    for loop in maps[OUT]:
        if loop not in "".join(maps[: len(shapes)]):
            problem = f"neither lhs nor rhs gives the size of {loop.upper()}"
            raise InputError(problem, "add init, with the output's shape", "indexing_maps")
    matrix = tuple(sizes[loop] for loop in maps[OUT].removeprefix("b"))
    shape = _without_leading_ones(batches[OUT]) + matrix
    rank = max(len(shapes[OUT] if len(shapes) > OUT else shapes[LHS]), len(maps[OUT]), len(shape))
    return _problem(maps, sizes, batches, _padded(shape, rank))


def _matched(maps: Maps, shapes: list[Shape]) -> tuple[dict[str, int], list[Shape]]:
    """Returns the sizes of M, N and K, and the batch axes of lhs, rhs and the output."""
    sizes: dict[str, int] = {}
    origin: dict[str, str] = {}
    batches: list[Shape] = []
    for key, own_map, shape in zip(_KEYS, maps, shapes, strict=False):
        loops = own_map.removeprefix("b")
        batch, matrix = shape[: -len(loops)], shape[-len(loops) :]
        batches.append(batch if "b" in own_map else ())
        for loop, size in zip(loops, matrix, strict=True):
            if sizes.setdefault(loop, size) != size:
                wanted = [*batch, *map(sizes.get, loops, matrix)]
                raise InputError(
                    f"{loop.upper()} is {size} in its shape {list(shape)}, but {sizes[loop]} "
                    f"in {origin[loop]}",
                    f"use shape {wanted}, or set indexing_maps if an operand is transposed",
                    key,
                )
            origin.setdefault(loop, f"{key} {list(shape)}")
    return sizes, [*batches[:OUT], _broadcast(batches, shapes)]


def _broadcast(batches: list[Shape], shapes: list[Shape]) -> Shape:
    """Returns the output's batch axes. Those of an init are the output's, so they cannot grow."""
    whole: Shape = ()
    for key, batch, shape in zip(_KEYS, batches, shapes, strict=False):
        try:
            grown = np.broadcast_shapes(whole, batch)
        except ValueError:
            grown = None
        if grown is None or (key == "init" and math.prod(grown) != math.prod(batch)):
            wanted = [*whole, *shape[len(batch) :]]
            problem = f"its batch axes {list(batch)} do not match {list(whole)}"
            raise InputError(problem, f"use shape {wanted}", key)
        whole = grown
    return whole


def _problem(maps: Maps, sizes: dict[str, int], batches: list[Shape], shape: Shape) -> Problem:
    rank, count = len(_without_leading_ones(batches[OUT])), math.prod(batches[OUT])
    lhs, rhs, out = (_padded(_without_leading_ones(each), rank) for each in batches)
    own_maps = (
        loops.removeprefix("b") if math.prod(batch) == 1 else loops
        for loops, batch in zip(maps, (lhs, rhs), strict=False)
    )
    return Problem(
        (next(own_maps), next(own_maps), maps[OUT]),
        sizes | {"b": count},
        (lhs, rhs, out),
        shape,
        sharded_loop="b" if count > 1 else "m",
    )


def _without_leading_ones(shape: Shape) -> Shape:
    return tuple(dropwhile(lambda size: size == 1, shape))


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
