"""`reduce`, and the elementwise `maximum` and `minimum`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strategies import SMALL, check_op, dtypes, machines, memories, shapes
from support import refusal, run_op, small_integers

REDUCE = {"op": "reduce", "input": "x"}


@given(shapes(1), st.data(), dtypes, st.booleans(), memories, memories, machines)
def test_a_reduction_agrees_with_numpy(shape, data, dtype, keepdims, before, after, hardware):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    fn = data.draw(st.sampled_from(["sum", "max", "min"])) if shape[axis] else "sum"
    x = small_integers(0, *shape)
    op = REDUCE | {"fn": fn, "axis": axis, "keepdims": keepdims, "memory": after}
    expected = getattr(np, fn)(x, axis=axis, keepdims=keepdims)
    check_op(op, hardware, {"x": {"dtype": dtype, "memory": before}}, {"x": x}, expected)


@pytest.mark.parametrize("chips", [1, 2, 4])
@pytest.mark.parametrize(
    ("shape", "axis"), [([5, 1000], 1), ([1000, 40], 0), ([50, 3, 5], 0), ([2000], 0)]
)
def test_cores_share_long_rows(shape, axis, chips):
    x, hardware = small_integers(0, *shape), SMALL | {"chips": chips}
    result = check_op(REDUCE | {"axis": axis}, hardware, {}, {"x": x}, x.sum(axis))
    assert result.ops["y"].cores_used >= 4 * chips


@pytest.mark.parametrize(
    ("dtype", "fn", "out"),
    [("i8", "sum", "i32"), ("i8", "max", "i8"), ("i32", "mean", "f32"), ("bf16", "sum", "bf16")],
)
def test_sums_do_not_stick_or_wrap_in_a_narrow_dtype(dtype, fn, out):
    x = np.full((3, 512), 100, np.float32)
    expected = getattr(np, fn)(x, axis=-1)
    result = check_op(REDUCE | {"fn": fn}, "reference", {"x": {"dtype": dtype}}, {"x": x}, expected)
    assert result.report.tensors["y"].dtype == out


def test_a_mean_leaves_out_the_padding():
    x = np.random.default_rng(0).uniform(1, 2, (33, 70)).astype(np.float32)
    for axis in 0, 1:
        result = run_op(REDUCE | {"fn": "mean", "axis": axis}, {"chips": 3}, data={"x": x})
        np.testing.assert_allclose(result.outputs["y"], x.mean(axis, np.float64), rtol=1e-6)


def test_block_floats_are_reduced():
    x, tensors = small_integers(0, 40, 20), {"x": {"dtype": "bfp8"}}
    check_op(REDUCE, "wormhole_n150", tensors, {"x": x}, x.sum(-1))


@pytest.mark.parametrize(
    ("shape", "axis", "chips"),
    [
        ([4096, 2048], 1, 1),
        ([4096, 2048], 0, 1),
        ([32, 2**18], 1, 1),
        ([32, 512, 512], 0, 1),
        ([4096, 4096], 0, 2),
    ],
)
def test_a_large_reduction_reads_each_byte_once_at_the_pace_of_dram(shape, axis, chips):
    tensors = {"x": {"shape": shape, "dtype": "bf16"}}
    op = run_op(REDUCE | {"axis": axis}, {"chips": chips}, tensors=tensors, timing_only=True).ops
    assert op["y"].dram_read_bytes == 2 * np.prod(shape)
    assert op["y"].bottleneck == "dram_bandwidth"


def test_rows_in_a_shard_are_reduced_where_they_lie():
    tensors = {"x": {"shape": [512, 256], "dtype": "bf16", "memory": {"layout": "height_sharded"}}}
    op = run_op(REDUCE | {"keepdims": True}, tensors=tensors).ops["y"]
    assert op.noc_bytes == op.dram_write_bytes == 512 * 32 * 2  # one column of tiles


@pytest.mark.parametrize(
    ("shape", "keys", "words"),
    [
        ([2, 3], {"axis": 2}, ["ops.y.axis", "use -2 to 1"]),
        ([], {}, ["ops.y.axis", "give the input an axis"]),
        ([2, 0], {"fn": "max"}, ["ops.y.axis", "use sum"]),
        ([2, 3], {"fn": "prod"}, ["ops.y.fn", "sum, mean, max, min"]),
    ],
)
def test_bad_input_is_refused_with_a_key_and_a_fix(shape, keys, words):
    message = refusal(run_op, REDUCE | keys, tensors={"x": {"shape": shape}})
    assert all(word in message for word in words)


@pytest.mark.parametrize("fn", ["maximum", "minimum"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_maximum_and_minimum_broadcast_and_keep_nan(fn, dtype):
    shapes = {"a": (3, 33, 5), "b": (33, 1), "c": (5,)}
    data = {
        name: small_integers(len(shape), *shape).astype(dtype) for name, shape in shapes.items()
    }
    if dtype is np.float32:
        data["b"][4] = np.nan
    function = getattr(np, fn)
    expected = function(function(data["a"], data["b"]), data["c"])
    check_op(
        {"op": "elementwise", "fn": fn, "inputs": list(data)}, {"chips": 2}, {}, data, expected
    )
