"""`reshape`: its values, and when it is a view."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strategies import check_op, dtypes, machines, memories, shapes
from support import refusal, run_op, small_integers


def reshape(shape, **keys):
    return {"op": "reshape", "input": "x", "shape": shape} | keys


@given(shapes(), st.data(), dtypes, memories, st.just({}) | memories, machines)
def test_a_reshape_agrees_with_numpy(shape, data, dtype, before, after, hardware):
    sizes = data.draw(st.just(shape) | st.permutations(shape))
    first = data.draw(st.integers(0, len(sizes)))
    last = data.draw(st.integers(first, len(sizes)))
    new = [*sizes[:first], math.prod(sizes[first:last]), *sizes[last:]]
    x = np.arange(math.prod(shape), dtype=np.float32).reshape(shape) % 127
    tensors = {"x": {"dtype": dtype, "memory": before}}
    check_op(reshape(new, memory=after), hardware, tensors, {"x": x}, x.reshape(new))


@pytest.mark.parametrize(("old", "new"), [([6, 10], [-1, 4]), ([6, 10], -1), ([1, 1], [])])
def test_shapes_are_written_as_in_numpy(old, new):
    x = small_integers(0, *old)
    check_op(reshape(new), "reference", {}, {"x": x}, x.reshape(new))


def test_block_floats_are_reshaped():
    x, tensors = small_integers(0, 40, 48), {"x": {"dtype": "bfp8"}}
    check_op(reshape([3, 20, 32]), "wormhole_n150", tensors, {"x": x}, x.reshape(3, 20, 32))


@pytest.mark.parametrize(
    ("old", "new", "pages", "keys", "chips", "is_view"),
    [
        ([64, 40], [2, 32, 40], "tiles", {}, 1, True),
        ([6, 5, 40], [2, 3, 5, 40], "tiles", {}, 1, True),
        ([40], [1, 1, 40], "tiles", {}, 1, True),
        ([64, 40], [4, 16, 40], "tiles", {}, 1, False),  # each 16 rows get tiles of their own
        ([64, 40], [4, 16, 40], "rows", {}, 1, True),
        ([64, 64], [32, 128], "rows", {}, 1, False),
        ([64, 40], [2, 32, 40], "tiles", {"dtype": "f32"}, 1, False),
        ([64, 40], [2, 32, 40], "tiles", {"memory": "l1"}, 1, False),
        ([64, 40], [2, 32, 40], "tiles", {"memory": "dram"}, 1, True),
        ([128, 40], [4, 32, 40], "tiles", {}, 2, True),
        ([96, 40], [3, 32, 40], "rows", {}, 2, False),  # 48 rows on the first chip become 64
    ],
)
def test_it_is_a_view_if_nothing_moves(old, new, pages, keys, chips, is_view):
    tensors = {"x": {"shape": old, "dtype": "bf16", "memory": {"pages": pages}}}
    op = run_op(reshape(new, **keys), {"chips": chips}, tensors=tensors).ops["y"]
    assert (op.bottleneck == "view", op.cycles == 0, op.noc_bytes == 0) == (is_view,) * 3


def test_a_copy_of_rows_moves_each_byte_once():
    tensors = {"x": {"shape": [256, 512], "dtype": "bf16", "memory": {"pages": "rows"}}}
    op = run_op(reshape([512, 256]), tensors=tensors).ops["y"]
    assert op.dram_read_bytes == op.dram_write_bytes == 256 * 512 * 2


@pytest.mark.parametrize(
    ("old", "new", "fix"),
    [
        ([2, 3, 4], [5, 5], "such as [6, 4]"),
        ([2, 3, 4], [-1, 5], "such as [6, 4]"),
        ([3, 0], [2], "such as [3, 0]"),
        ([3, 0], [0, -1], "such as [0]"),
        ([2, 3], [-1, -1], "at most one -1"),
        ([2, 3], [-2, -3], "from 0 up"),
    ],
)
def test_a_shape_that_numpy_refuses_is_refused(old, new, fix):
    message = refusal(run_op, reshape(new), data={"x": small_integers(0, *old)})
    assert "ops.y.shape" in message
    assert fix in message
