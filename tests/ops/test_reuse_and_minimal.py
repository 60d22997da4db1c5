"""The two programs that multicast nothing, and the zeroing of a ragged K."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsim
from strategies import check_op, machines
from support import refusal, run_op, small_integers

TILE_BYTES = 2048
HEIGHT_SHARDS = {"layout": "height_sharded"}


def run(a, b, program, chip="wormhole_n150", lhs=None, overrides=None, **keys):
    tensors = {
        "a": {"shape": a, "dtype": "bf16", "memory": lhs},
        "b": {"shape": b, "dtype": "bf16"},
    }
    op = {"op": "matmul", "lhs": "a", "rhs": "b", "program": program} | keys
    return run_op(op, chip, tensors=tensors, overrides=overrides, timing_only=True).report


def test_reuse_deals_blocks_out_column_by_column():
    report = run([5, 64, 96], [5, 96, 32], {"kind": "reuse", "per_core_m": 1})
    busy = {name for name, core in report.cores.items() if core.kernels}
    assert busy == {f"dense[{block // 8},{block % 8}]" for block in range(10)}
    # Each of the 10 blocks reads its own 3 tiles of lhs, and all 3 of its batch's rhs.
    assert report.ops["y"].dram_read_bytes == 10 * (3 + 3) * TILE_BYTES


def test_a_share_of_several_batches_stays_on_one_core():
    op = run([12, 64, 64], [12, 64, 64], {"kind": "reuse", "per_core_m": 8}).ops["y"]
    assert (op.cores_used, op.dram_read_bytes) == (3, 12 * 8 * TILE_BYTES)


def test_reuse_works_on_height_shards_where_they_lie():
    op = run([24, 50, 64], [24, 64, 50], {}, lhs=HEIGHT_SHARDS, memory=HEIGHT_SHARDS).ops["y"]
    assert (op.settings["program"]["kind"], op.cores_used) == ("reuse", 48)
    assert op.noc_bytes == op.dram_read_bytes == 48 * 4 * TILE_BYTES


@pytest.mark.parametrize(
    ("program", "lhs", "words"),
    [
        ({"per_core_m": 3}, None, "use one of [1, 2, 4, 8, 12, 24]"),
        ({"per_core_n": 3}, None, "does not divide N in tiles"),
        ({"out_block_h": 1}, None, "has no out_block_h"),
        ({"per_core_m": 4, "out_subblock_h": 3}, None, "use one of [1, 2, 4]"),
        ({}, {"layout": "width_sharded"}, "use memory: {layout: height_sharded}"),
    ],
)
def test_reuse_refuses_what_could_not_run(program, lhs, words):
    assert words in refusal(run, [6, 128, 64], [6, 64, 64], {"kind": "reuse"} | program, lhs=lhs)


def test_minimal_takes_the_defaults_of_its_own_op():
    settings = run([512, 512], [512, 1024], "minimal").ops["y"].settings
    assert (settings["fidelity"], settings["fp32_acc"]) == ("hifi2", True)
    blocks = {"in0_block_w": 8, "out_block_h": 8, "out_block_w": 8}
    assert (blocks | {"out_subblock_h": 2, "out_subblock_w": 2}).items() <= settings[
        "program"
    ].items()


def test_minimal_reads_at_the_heads_of_its_chains_and_passes_every_block_on():
    blocks = {"in0_block_w": 2, "out_block_h": 2, "out_block_w": 2}
    op = run([128, 192], [192, 512], {"kind": "minimal", "grid": [4, 2]} | blocks).ops["y"]
    # A core has 2 x 4 tiles, in 2 blocks of 3 K steps. The second block starts with the lhs that
    # the first ended with, so each of the 2 rows reads 5 steps of it, and each of 4 columns 6.
    lhs_tiles, rhs_tiles = 2 * 5 * 4, 4 * 6 * 4
    assert op.dram_read_bytes == (lhs_tiles + rhs_tiles) * TILE_BYTES
    passed_bytes = (3 * lhs_tiles + rhs_tiles) * TILE_BYTES
    signal_bytes = 2 * 4 * (3 * lhs_tiles + rhs_tiles) // 4  # a request and a flag for each step
    assert op.noc_bytes == op.dram_read_bytes + op.dram_write_bytes + passed_bytes + signal_bytes


def test_in_minimal_cores_that_hold_only_padding_work_too():
    op = run([32, 256], [256, 256], "minimal").ops["y"]
    assert (op.cores_used, op.dram_read_bytes) == (64, (8 + 64) * TILE_BYTES)


@pytest.mark.parametrize(
    ("b", "keys", "words"),
    [
        ([2, 64, 64], {}, "one rhs for all batches"),
        ([64, 64], {"per_core_m": 1}, "has no per_core_m"),
        ([64, 64], {"out_block_h": 4, "out_subblock_h": 3}, "does not divide out_block_h"),
        ([64, 64], {"out_block_h": 32, "out_block_w": 32}, "leave in0_block_w and the blocks"),
    ],
)
def test_minimal_refuses_what_could_not_run(b, keys, words):
    assert words in refusal(run, [2, 64, 64], b, {"kind": "minimal"} | keys)


@given(st.data(), machines, st.booleans())
def test_minimal_agrees_with_numpy_whatever_its_blocks(data, hardware, has_bias):
    m, k, n = (data.draw(st.integers(1, 260)) for _ in range(3))
    sides = st.sampled_from([None, 1, 2, 3])
    program = {key: data.draw(sides) for key in ("in0_block_w", "out_block_h", "out_block_w")}
    batch = data.draw(st.sampled_from([(), (3,)]))
    arrays = {"a": small_integers(0, *batch, m, k), "b": small_integers(1, k, n)}
    arrays |= {"c": small_integers(2, n)} if has_bias else {}
    op = {"op": "matmul", "lhs": "a", "rhs": "b", "bias": "c" if has_bias else None}
    expected = arrays["a"] @ arrays["b"] + arrays.get("c", 0)
    check_op(op | {"program": program | {"kind": "minimal"}}, hardware, {}, arrays, expected)


def test_minimal_sums_on_tensix_and_applies_its_bias_and_activation():
    data = {"a": small_integers(0, 70, 300), "b": small_integers(1, 300, 40)}
    data["c"] = small_integers(2, 40)
    program = {"kind": "minimal", "in0_block_w": 4, "fused_activation": "relu"}
    op = {"op": "matmul", "lhs": "a", "rhs": "b", "bias": "c", "program": program}
    expected = np.maximum(data["a"] @ data["b"] + data["c"], 0)
    np.testing.assert_array_equal(run_op(op, "blackhole_p150", data=data).outputs["y"], expected)


@pytest.mark.parametrize(
    ("kind", "zeroes"), [("mcast_2d", True), ("reuse", True), ("minimal", False)]
)
def test_the_reader_zeroes_a_ragged_k_in_each_row_of_tiles(kind, zeroes):
    def cycles(store_cycles):
        changes = {"hardware.dense_cores.zeroing_cycles": store_cycles}
        return run([96, 19], [19, 32], {"kind": kind, "grid": [1, 1]}, overrides=changes).cycles

    # Each of 3 rows of tiles has 32 x 13 values of padding. DRAM's refreshes may fall elsewhere.
    refresh_ns = shardsim.load_hardware("wormhole_n150").dram.refresh_ns
    expected = 3 * 32 * 13 * 10 if zeroes else 0
    assert cycles(20) - cycles(10) == pytest.approx(expected, abs=4 * refresh_ns)
