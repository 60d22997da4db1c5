"""Matmuls of any rank, and the biases and sizes that TT-NN handles apart."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsim
from strategies import check_op, machines
from support import refusal, run_op, script, small_integers

MATMUL = {"op": "matmul", "lhs": "a", "rhs": "b"}


@st.composite
def operand_shapes(draw):
    m, k, n = (draw(st.sampled_from([1, 5, 32, 40, 70])) for _ in range(3))
    batch = draw(st.lists(st.sampled_from([2, 1, 3]), max_size=3))

    def own_batch():
        kept = batch[draw(st.integers(0, len(batch))) :]
        return [draw(st.sampled_from([size, size, 1])) for size in kept]

    is_vector = st.sampled_from([False, False, False, True])
    lhs = [k] if draw(is_vector) else [*own_batch(), m, k]
    return lhs, [k] if draw(is_vector) else [*own_batch(), k, n]


@given(operand_shapes(), machines, st.sampled_from([None, "mcast_1d", "mcast_2d", "reuse"]))
def test_any_ranks_multiply_as_in_numpy(shapes, hardware, kind):
    data = {"a": small_integers(0, *shapes[0]), "b": small_integers(1, *shapes[1])}
    check_op(MATMUL | {"program": {"kind": kind}}, hardware, {}, data, data["a"] @ data["b"])


def test_in_indexing_maps_b_stands_for_all_batch_axes():
    data = {"a": small_integers(0, 2, 1, 5, 7), "b": small_integers(1, 3, 6, 7)}
    result = run_op(MATMUL | {"indexing_maps": "bmk,bnk->bmn"}, data=data)
    np.testing.assert_array_equal(result.outputs["y"], data["a"] @ data["b"].swapaxes(1, 2))


@pytest.mark.parametrize("maps", ["bmk,nk->bmn", "bmk,bnk->bmn"])
def test_one_transposed_weight_serves_every_batch(maps):
    data = {"a": small_integers(0, 4, 40, 7), "b": small_integers(1, 6, 7)}
    result = run_op(MATMUL | {"indexing_maps": maps}, "wormhole_n150", data=data)
    np.testing.assert_array_equal(result.outputs["y"], data["a"] @ data["b"].T)


def test_batch_axes_that_do_not_broadcast_are_refused_with_a_shape_that_does():
    data = {"a": np.ones((2, 3, 4, 5)), "b": np.ones((4, 5, 6))}
    text = refusal(run_op, MATMUL, data=data)
    assert "ops.y.rhs: its batch axes [4] do not match [2, 3]" in text
    assert "use shape [2, 3, 5, 6]" in text


@pytest.mark.parametrize("chip", ["reference", "wormhole_n150"])
@pytest.mark.parametrize("bias_shape", [(40, 50), (40, 1), (2, 1, 50), ()])
def test_a_bias_that_is_not_one_row_is_added_by_another_op(chip, bias_shape):
    data = {"a": small_integers(0, 2, 40, 8), "b": small_integers(1, 8, 50)}
    data["c"] = small_integers(2, *bias_shape)
    op = MATMUL | {"bias": "c", "program": {"fused_activation": "relu"}}
    after = {"op": "elementwise", "fn": "add", "inputs": ["y", "y"]}
    result = shardsim.simulate({"ops": {"y": op, "z": after}}, chip, tensors=data)
    expected = np.maximum(data["a"] @ data["b"] + data["c"], 0)
    assert list(result.outputs) == ["y", "z"]
    np.testing.assert_array_equal(result.outputs["z"], 2 * expected)
    assert [(name, op.inserted) for name, op in result.ops.items()] == [
        ("y", False),
        ("y.add_bias", True),
        ("y.activation", True),
        ("z", False),
    ]


def test_an_op_that_follows_a_matmul_waits_for_its_bias_too():
    tensors = {"a": {"shape": [8, 8]}, "c": {"shape": [8, 8]}}
    product = MATMUL | {"rhs": "a", "bias": "c", "program": {"kind": "mcast_2d"}}
    waiting = {"op": "transfer", "after": "y", "scripts": [script([7, 7], {"delay": 1})]}
    ops = shardsim.simulate({"tensors": tensors, "ops": {"y": product, "z": waiting}}).ops
    assert ops["z"].start_cycle >= ops["y.add_bias"].start_cycle + ops["y.add_bias"].cycles


def test_a_bias_that_would_grow_the_output_is_refused():
    data = {"a": np.ones((4, 5)), "b": np.ones((5, 6)), "c": np.ones((2, 4, 6))}
    assert "one that broadcasts to [4, 6]" in refusal(run_op, MATMUL | {"bias": "c"}, data=data)


@pytest.mark.parametrize("kind", [None, "reuse", "minimal"])
@pytest.mark.parametrize("shapes", [((4, 0), (0, 6)), ((0, 5), (5, 6)), ((0, 4, 5), (5, 6))])
def test_a_size_of_zero_gives_zeros_on_tenstorrent_too(shapes, kind):
    data = {name: np.ones(shape, np.float32) for name, shape in zip("ab", shapes, strict=True)}
    result = run_op(MATMUL | {"program": {"kind": kind}}, "wormhole_n150", data=data)
    np.testing.assert_array_equal(result.outputs["y"], data["a"] @ data["b"], strict=True)


def test_moves_before_and_after_are_ops_of_their_own():
    data = {"a": small_integers(0, 32, 64), "b": small_integers(1, 64, 384)}
    shards = {"layout": "width_sharded"}
    op = MATMUL | {"program": "dram_sharded", "lhs_memory": shards, "result_memory": shards}
    result = run_op(op, "wormhole_n150", data=data)
    np.testing.assert_array_equal(result.outputs["y"], data["a"] @ data["b"])
    # Tiles of f32 take 4,096 B. lhs has 2 of them, rhs 24 and the output 12.
    assert {name: (op.dram_read_bytes, op.dram_write_bytes) for name, op in result.ops.items()} == {
        "y.reshard.a": (2 * 4096, 0),
        "y": (24 * 4096, 0),
        "y.reshard": (0, 12 * 4096),
    }
    assert {result.report.tensors[name].memory["buffer"] for name in "ay"} == {"dram"}


def test_an_lhs_that_already_lies_as_asked_is_not_moved():
    tensors = {"a": {"shape": [64, 64], "memory": "l1"}, "b": {"shape": [64, 64]}}
    assert list(run_op(MATMUL | {"lhs_memory": "l1"}, tensors=tensors).ops) == ["y"]
