import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsim
from shardsim.hardware.loading import load_hardware
from shardsim.planning.passes import prepare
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


TILED = {"pages": "tiles"}


def lookup(ids=None, table=None, hardware="wormhole_n150", **keys):
    """Returns a workload whose op `y` looks 64 ids up in a [20, 64] table, by default."""
    return {
        "hardware": hardware,
        "tensors": {
            "ids": {"shape": [64]} | (ids or {}),
            "w": {"shape": [20, 64], "dtype": "bf16", "fill": "arange"} | (table or {}),
        },
        "ops": {"y": {"op": "embedding", "input": "ids", "weight": "w"} | keys},
    }


@pytest.mark.parametrize("chips", [1, 2])
@pytest.mark.parametrize(
    ("shape", "pages", "width"),
    [([10], "rows", 64), ([32, 1], "rows", 64), ([64], "rows", 40), ([2, 32], "tiles", 64)],
)
def test_what_the_tiled_kernel_cannot_take_is_looked_up_and_then_tilized(
    shape, pages, width, chips
):
    ids = np.arange(np.prod(shape)).reshape(shape) % 20
    hardware = {"extends": "wormhole_n150", "chips": chips}
    tensors = {"shape": shape, "memory": {"pages": pages}}, {"shape": [20, width]}
    fused, apart = lookup(*tensors, hardware, memory=TILED), lookup(*tensors, hardware)
    apart["ops"]["z"] = {"op": "reshard", "input": "y", "memory": TILED}
    one, two = (shardsim.simulate(each, tensors={"ids": ids}) for each in (fused, apart))
    np.testing.assert_array_equal(one.outputs["y"], bf16(ids[..., None] * width + np.arange(width)))
    assert list(one.outputs) == ["y"]
    assert list(one.ops) == ["y", "y.tilize"]
    assert [op.cycles for op in one.ops.values()] == [op.cycles for op in two.ops.values()]
    assert one.ops["y"].settings["memory"]["pages"] == "tiles"
    assert not one.report.warnings


def test_the_tilize_makes_a_block_float():
    result = shardsim.simulate(lookup({"shape": [10]}, dtype="bfp8"))
    assert [op.dram_write_bytes for op in result.ops.values()] == [10 * 128, 2 * 1088]


def test_a_chip_whose_tiled_kernel_takes_ragged_sizes_writes_no_rows():
    def written_bytes(ragged):
        hardware = {"extends": "wormhole_n150", "limits": {"ragged_embeddings": ragged}}
        workload = lookup({"shape": [10]}, None, hardware, memory=TILED)
        return sum(op.dram_write_bytes for op in shardsim.simulate(workload).ops.values())

    assert written_bytes(True) == 2 * TILE_BYTES
    assert written_bytes(False) == 2 * TILE_BYTES + 10 * 128


@pytest.mark.parametrize(("count", "buffer"), [(32, "l1"), (3072, "dram")])
def test_looked_up_rows_follow_the_output_into_l1_if_there_is_room(count, buffer):
    # The larger output takes 768 KiB on each of 64 cores, which is over half of L1.
    ids, table = {"shape": [count], "memory": TILED}, {"shape": [20, 8192]}
    workload = lookup(ids, table, memory=TILED | {"buffer": "l1"})
    tensors = shardsim.simulate(workload, timing_only=True).report.tensors
    assert tensors["y.tilize.input"].memory["buffer"] == buffer


@pytest.mark.parametrize(
    ("ids", "table", "keys", "words"),
    [
        ({"memory": {"layout": "width_sharded"}}, {}, {}, "ids must be interleaved"),
        ({}, {"memory": {"layout": "height_sharded"}}, {}, "table must be interleaved"),
        ({"dtype": "f32", "values": [1] * 64}, {}, {}, "u32 or bf16, not f32"),
        ({}, {}, {"memory": {"layout": "width_sharded", "shards": 2}}, "only by height"),
        ({}, {}, {"memory": {"layout": "height_sharded", "buffer": "dram"}}, "and in L1"),
        ({"shape": [10]}, {}, {"memory": TILED | {"layout": "width_sharded"}}, "only by height"),
        (
            {"shape": [96]},
            {},
            {"memory": TILED | {"layout": "height_sharded", "shard_shape": [64, 64]}},
            "divides [96, 64]",
        ),
        ({}, {}, {"dtype": "f32"}, "only an output in tiles"),
    ],
)
def test_what_ttnn_would_refuse_runs_with_a_warning(ids, table, keys, words):
    (warning,) = shardsim.simulate(lookup(ids, table, **keys)).report.warnings
    assert "TT-NN would refuse this" in warning
    assert words in warning
    elsewhere = lookup(ids, table, "reference", engine="dense", **keys)
    assert not shardsim.simulate(elsewhere).report.warnings


def test_backward_warns_of_ids_that_ttnn_cannot_read():
    result = backward(np.zeros(32, np.float32), np.ones((32, 32)), 8)
    assert ["u32 or bf16, not f32" in each for each in result.report.warnings] == [True]
    assert not backward(np.zeros(32, int), np.ones((32, 32)), 8).report.warnings


def test_open_shards_of_tiles_are_all_full():
    # 65 rows of tiles on 64 cores need shards of 2 or more, and 5 is the first that divides 65.
    workload = lookup({"shape": [65 * 32]}, memory=TILED | {"layout": "height_sharded"})
    report = shardsim.simulate(workload, timing_only=True).report
    assert (report.tensors["y"].memory["shard_shape"], report.warnings) == ([5 * 32, 64], [])


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"memory": TILED, "dtype": "f32"},
        {"memory": TILED | {"layout": "width_sharded"}},
        {"memory": {"layout": "height_sharded", "shard_shape": [64, 64]}},
    ],
)
def test_no_alternative_breaks_a_rule(keys):
    workload = lookup({"shape": [96]}, engine="dense", **keys)
    (task,) = prepare(workload, load_hardware("wormhole_n150")).nodes
    for alternative in task.op.alternatives(task.context, task.plan):
        if "engine" not in alternative.keys:  # the chip has no other
            overrides = {f"ops.y.{key}": value for key, value in alternative.keys.items()}
            report = shardsim.simulate(workload, overrides=overrides, timing_only=True).report
            assert not report.warnings
