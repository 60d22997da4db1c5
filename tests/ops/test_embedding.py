import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsim
from support import assert_matches, bf16, load_case, refusal, run_op, small_integers

ENGINES = [("reference", "sparse"), ("reference", "dense"), ("wormhole_n150", "dense")]
TILE_BYTES = 2048


def forward(ids, table, hardware="wormhole_n150", dtype="bf16", **keys):
    """`table` is an array or a shape."""
    is_shape = isinstance(table, list)
    tensors = {"w": {"dtype": dtype} | ({"shape": table} if is_shape else {})}
    op = {"op": "embedding", "input": "ids", "weight": "w"} | keys
    return run_op(
        op, hardware, tensors=tensors, data={"ids": ids} | ({} if is_shape else {"w": table})
    )


def backward(ids, grad, rows, hardware="wormhole_n150", grad_dtype="bf16", **keys):
    tensors = {
        "w": {"shape": [rows, grad.shape[-1]], "dtype": grad_dtype},
        "g": {"dtype": grad_dtype},
    }
    op = {"op": "embedding_backward", "input": "ids", "weight": "w", "in_grad": "g"} | keys
    return run_op(op, hardware, tensors=tensors, data={"ids": ids, "g": grad})


@given(
    st.lists(st.integers(1, 40), max_size=3),
    st.integers(1, 80),
    st.sampled_from(["sparse", "dense"]),
    st.sampled_from(
        [
            {},
            {"pages": "tiles"},
            {"layout": "height_sharded"},
            {"layout": "block_sharded", "pages": "tiles"},
        ]
    ),
    st.integers(1, 3),
)
def test_rows_are_copied_exactly_and_gradients_add_up(shape, width, engine, memory, chips):
    shape = [min(size, 4) for size in shape[:-1]] + shape[-1:]
    ids, table = np.random.default_rng(0).integers(50, size=shape), small_integers(1, 50, width) / 3
    hardware = {"extends": "reference", "chips": chips}
    result = forward(ids, table, hardware, "f32", engine=engine, memory=memory)
    np.testing.assert_array_equal(result.outputs["y"], table[ids])
    grad, expected = small_integers(2, *shape, width), np.zeros_like(table)
    np.add.at(expected, ids, grad)
    np.testing.assert_array_equal(
        backward(ids, grad, 50, hardware, "f32", engine=engine).outputs["y"], expected
    )


def test_dense_cores_read_a_repeated_row_again_unless_it_is_the_padding():
    ids = np.full((4, 64), 7, np.uint32)
    plain, padded = (forward(ids, [100, 512], **keys) for keys in ({}, {"padding_idx": 7}))
    assert plain.ops["y"].cores_used == 64
    assert plain.ops["y"].dram_write_bytes == 256 * 1024
    assert plain.ops["y"].dram_read_bytes - padded.ops["y"].dram_read_bytes == (256 - 64) * 1024
    np.testing.assert_array_equal(plain.outputs["y"], padded.outputs["y"])


def test_a_tiled_output_gives_a_core_32_ids_and_a_sharded_one_needs_no_writes():
    ids = np.arange(256).reshape(2, 128)
    assert forward(ids, [256, 64], memory={"pages": "tiles"}).ops["y"].cores_used == 8
    sharded = forward(ids, [256, 64], memcfg={"layout": "height_sharded", "shards": 4}).ops["y"]
    assert (sharded.cores_used, sharded.dram_write_bytes) == (4, 0)


def test_a_tiled_table_is_first_converted_to_rows():
    workload = {
        "tensors": {
            "ids": {"shape": [32]},
            "w": {"shape": [64, 64], "dtype": "bf16", "memory": {"pages": "tiles"}},
        },
        "ops": {"y": {"op": "embedding", "input": "ids", "weight": "w"}},
    }
    conversion = shardsim.simulate(workload, "wormhole_n150").ops["y.reshard.w"]
    assert conversion.dram_read_bytes == conversion.dram_write_bytes == 4 * TILE_BYTES


@pytest.mark.parametrize(("hardware", "engine"), ENGINES)
def test_a_huge_table_is_never_built(hardware, engine):
    ids, width = np.linspace(0, 262_143, 32).astype(int), 8960
    workload = {
        "tensors": {"w": {"shape": [262_144, width], "dtype": "bf16", "fill": "arange"}},
        "ops": {"y": {"op": "embedding", "input": "ids", "weight": "w", "engine": engine}},
    }
    forward([0], [1, 1])  # so that imports are not counted
    tracemalloc.start()
    output = shardsim.simulate(workload, hardware, tensors={"ids": ids}).outputs["y"]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(output, bf16(ids[:, None] * width + np.arange(width)))
    assert peak_bytes < 100e6


@pytest.mark.parametrize("engine", ["sparse", "dense"])
@pytest.mark.parametrize("name", ["repeated_indices", "padding_idx", "indices_2d"])
def test_backward_goldens(reference_data, name, engine):
    case = load_case(reference_data / f"golden/embedding_backward/{name}.npz")
    padding = None if case["padding_idx"] == -1 else case["padding_idx"]
    result = backward(
        case["indices"],
        case["grad_output"],
        case["num_embeddings"],
        "reference",
        "f32",
        engine=engine,
        padding_idx=padding,
    )
    assert_matches(result.outputs["y"], case)


@pytest.mark.parametrize(("hardware", "engine"), ENGINES)
@pytest.mark.parametrize(
    ("copies", "accumulate", "total"), [(32, None, 32), (1024, "f32", 1024), (1024, "bf16", 256)]
)
def test_a_bf16_accumulator_sticks_at_256(hardware, engine, copies, accumulate, total):
    result = backward(
        np.zeros(copies, int),
        np.ones((copies, 32)),
        64,
        hardware,
        engine=engine,
        accumulate=accumulate,
    )
    assert result.outputs["y"].tolist() == [[total] * 32] + [[0] * 32] * 63
    assert result.ops["y"].error.max_abs == copies - total


def test_tensix_truncates_each_sum_where_ieee_rounds_it():
    grad = np.zeros((32, 32))
    grad[:2] = [[256], [1.75]]
    totals = [
        backward(np.zeros(32, int), grad, 32, chip, accumulate="bf16").outputs["y"][0, 0]
        for chip in ("wormhole_n150", "reference")
    ]
    assert totals == [256, 258]


def test_dense_backward_zeroes_all_and_moves_whole_tiles():
    ids = np.concatenate([np.arange(32), np.arange(32) * 32])  # one tile row, and then 32 of them
    op = backward(ids, np.ones((64, 96)), rows=1000).ops["y"]
    columns, groups, visits, tile_rows = 3, 2, 1 + 32, 32
    assert op.cores_used == columns
    assert op.dram_write_bytes == columns * (tile_rows + visits) * TILE_BYTES
    assert op.dram_read_bytes == columns * ((groups + visits) * TILE_BYTES + 64 * 4)


def test_sparse_backward_zeroes_all_and_writes_each_row_once():
    op = backward(np.arange(256) % 10, np.ones((256, 64)), 800, "reference").ops["y"]
    assert op.dram_write_bytes == (800 + 10) * 128


def test_tenstorrent_presets_enforce_ttnns_limits():
    ids, grad = np.zeros(32, int), np.ones((32, 32))
    assert "use bf16" in refusal(forward, ids, [8, 32], dtype="f32")
    assert "pad to 64" in refusal(forward, ids, [8, 40], memory={"pages": "tiles"})
    assert "no sparse cores" in refusal(forward, ids, [8, 32], engine="sparse")
    assert "id 8 at position 0" in refusal(forward, ids + 8, [8, 32])
    assert "pad to 32" in refusal(backward, ids[:20], grad[:20], 8)
    assert "pad to 32" in refusal(backward, ids, grad[:, :20], 8)
    assert "use bf16 or bfp8" in refusal(backward, ids, grad, 8, grad_dtype="f32")
    assert "dtype: this op cannot use bfp8" in refusal(backward, ids, grad, 8, dtype="bfp8")
    assert "cannot be sharded" in refusal(
        backward, ids, grad, 8, memcfg={"layout": "width_sharded"}
    )
    assert "use shape [32, 32]" in refusal(backward, ids, grad[:16], 8)
