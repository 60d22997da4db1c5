import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsim
from support import refusal, run_op, small_integers

TILE_BYTES = 2048


def run(m, k, n, chip="wormhole_n150", a=None, b=None, c=None, **keys):
    tensors = {
        "a": {"shape": [m, k], "dtype": "bf16"} | (a or {}),
        "b": {"shape": [k, n], "dtype": "bf16"} | (b or {}),
    } | ({"c": c} if c else {})
    op = {"op": "matmul", "lhs": "a", "rhs": "b"} | keys
    return run_op(op, chip, tensors=tensors, timing_only=True).ops["y"]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (
            (32, 4096, 4096),
            {"kind": "mcast_1d", "mcast_in0": True, "per_core_n": 2, "in0_block_w": 2},
        ),
        (
            (8192, 96, 64),
            {"kind": "mcast_1d", "mcast_in0": False, "per_core_m": 4, "in0_block_w": 1},
        ),
        ((256, 512, 1024), {"kind": "mcast_1d", "mcast_in0": True}),  # one row of two 16x16 blocks
        (
            (1024, 1024, 1024),
            {"kind": "mcast_2d", "per_core_m": 4, "per_core_n": 4, "in0_block_w": 4},
        ),
        ((1024, 320, 1024), {"kind": "mcast_2d", "in0_block_w": 1}),
    ],
)
def test_a_program_is_chosen_as_ttnn_chooses_it(shape, expected):
    settings = run(*shape).settings
    assert expected.items() <= settings["program"].items()
    assert settings["fidelity"] == "hifi2"


def test_2d_reads_each_input_once_for_each_block_that_needs_it():
    program = {"kind": "mcast_2d", "per_core_m": 4, "per_core_n": 4}
    whole = run(1024, 256, 1024, program=program)
    assert (whole.dram_read_bytes, whole.dram_write_bytes) == (
        2 * 32 * 8 * TILE_BYTES,
        32 * 32 * TILE_BYTES,
    )
    # Two blocks down read rhs twice, and four across read lhs four times.
    blocked = run(1024, 256, 1024, program=program | {"out_block_h": 2, "out_block_w": 1})
    assert blocked.dram_read_bytes == (2 + 4) * 32 * 8 * TILE_BYTES


@pytest.mark.parametrize(
    ("program", "layout"),
    [
        ({"kind": "mcast_2d"}, "block_sharded"),
        ({"kind": "mcast_2d", "transpose_mcast": True}, "block_sharded"),
        ({"kind": "mcast_1d", "mcast_in0": True}, "width_sharded"),
        ({"kind": "mcast_1d", "mcast_in0": False}, "height_sharded"),
    ],
)
def test_shards_in_l1_spare_dram_all_but_the_weights(program, layout):
    memory = {"layout": layout}
    op = run(512, 512, 512, a={"memory": memory}, memory=memory, program=program)
    assert (op.dram_read_bytes, op.dram_write_bytes) == (16 * 16 * TILE_BYTES, 0)


def test_padding_init_and_transposes_cost_what_they_would():
    plain = run(256, 256, 256)
    ragged = run(225, 256, 225)
    assert (ragged.cycles, ragged.dram_read_bytes) == (plain.cycles, plain.dram_read_bytes)
    with_init = run(256, 256, 256, c={"shape": [256, 256], "dtype": "bf16"}, init="c")
    assert with_init.dram_read_bytes == plain.dram_read_bytes + 64 * TILE_BYTES

    def compute_cycles(maps):
        op = run(1024, 1024, 1024, fidelity="hifi4", indexing_maps=maps)
        return op.cycles * op.utilization.compute

    assert min(map(compute_cycles, ("km,kn->mn", "mk,kn->nm"))) > compute_cycles("mk,kn->mn")


def test_small_subblocks_unpack_more_and_take_longer():
    def cycles(height, width):
        program = {"kind": "mcast_2d", "out_subblock_h": height, "out_subblock_w": width}
        op = run(1024, 2048, 1024, program=program)
        return op.cycles * op.utilization.compute

    # Each of a core's products unpacks two tiles, at 80 B a cycle, unless a subblock shares them.
    assert cycles(1, 1) >= 4 * 4 * 64 * 2 * TILE_BYTES / 80 > cycles(2, 4)


def test_dram_sharded_weights_beat_interleaved_ones_in_decode():
    shards = {"buffer": "dram", "layout": "width_sharded"}
    sharded = run(32, 8192, 1280, b={"dtype": "bfp8", "memory": shards}, fidelity="lofi")
    interleaved = run(32, 8192, 1280, b={"dtype": "bfp8"}, fidelity="lofi")
    assert sharded.settings["program"]["kind"] == "dram_sharded"
    assert sharded.cycles < interleaved.cycles
    assert sharded.bottleneck == "dram_bandwidth" != interleaved.bottleneck


def test_a_large_matrix_unit_pads_small_blocks():
    def flops_per_cycle(size):
        op = run(4096, size, size, "tpu_v6e", a={"memory": "l1"}, b={"memory": "l1"}, memory="l1")
        return op.flops / (op.cycles * op.utilization.compute)

    # K is padded to the array's depth. N need not be, since the long lhs can stay in the array.
    assert flops_per_cycle(64) <= 2 * 262144 * 64 / 256 < flops_per_cycle(1024) / 3


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ({"in0_block_w": 3}, "use one of [1, 2, 4, 8, 16]"),
        ({"per_core_m": 3}, "use 4 or more"),
        ({"grid": [9, 8]}, "use at most [8, 8]"),
        ({"out_block_w": 3}, "does not divide per_core_n"),
        ({"out_block_h": 2, "out_subblock_h": 4}, "does not divide out_block_h"),
        ({"out_subblock_h": 4, "out_subblock_w": 4}, "at most 8 tiles"),
        ({"mcast_in0": True}, "has no mcast_in0"),
        ({"kind": "mcast_1d", "mcast_in0": True, "per_core_m": 16}, "use 32 or more"),
        (
            {"per_core_m": 32, "per_core_n": 32, "out_block_h": 32, "out_block_w": 32},
            "use out_block_h",
        ),
    ],
)
def test_each_rule_refuses_with_a_value_that_works(program, words):
    assert words in refusal(run, 1024, 512, 1024, program={"kind": "mcast_2d"} | program)


def test_shards_that_do_not_suit_the_program_are_refused():
    lhs = {"memory": {"layout": "width_sharded"}}
    assert "use layout: block_sharded" in refusal(run, 256, 256, 256, a=lhs, program="mcast_2d")


@st.composite
def matmuls(draw):
    m, k, n = (draw(st.integers(1, 200)) for _ in range(3))
    kind = draw(st.sampled_from(["mcast_1d", "mcast_2d", "dram_sharded", None]))
    program, sharding = {"kind": kind}, "width_sharded"
    if kind == "mcast_1d":
        program["mcast_in0"] = draw(st.booleans())
        sharding = "width_sharded" if program["mcast_in0"] else "height_sharded"
    if kind == "mcast_2d":
        program["transpose_mcast"], sharding = draw(st.booleans()), "block_sharded"
    homes = st.sampled_from([{}, {"buffer": "l1"}, {"layout": sharding}])
    lhs, rhs, out = draw(homes), draw(homes), draw(homes)
    batch = draw(st.sampled_from([(), (), (3,)]))
    if kind == "dram_sharded":
        lhs, rhs, out, batch = {}, {}, {}, ()
    elif kind:
        program["grid"] = [draw(st.integers(1, 8)), draw(st.integers(1, 8))]
        program["out_block_h"] = draw(st.sampled_from([None, 1]))
    return batch, (m, k, n), program, (lhs, rhs, out), draw(st.sampled_from([1, 1, 2, 3]))


@given(matmuls(), st.sampled_from(["reference", "blackhole_p150"]), st.booleans())
def test_any_matmul_agrees_with_numpy_and_respects_both_bounds(case, chip, has_bias):
    batch, (m, k, n), program, (lhs, rhs, out), chips = case
    if program["kind"] == "dram_sharded" and chip != "reference":
        m = min(m, 32)
    data = {"a": small_integers(0, *batch, m, k), "b": small_integers(1, k, n)}
    data |= {"c": small_integers(2, n)} if has_bias else {}
    op = {"op": "matmul", "lhs": "a", "rhs": "b", "program": program, "memory": out}
    op |= {"bias": "c" if has_bias else None, "indexing_maps": "bmk,kn->bmn" if batch else None}
    hardware = shardsim.load_hardware(chip, overrides={"chips": chips})
    result = run_op(op, hardware, tensors={"a": {"memory": lhs}, "b": {"memory": rhs}}, data=data)
    np.testing.assert_array_equal(result.outputs["y"], data["a"] @ data["b"] + data.get("c", 0))

    op, dram = result.ops["y"], hardware.dram
    assert op.cycles >= data["a"].size * n / (chips * hardware.dense_cores.count * 2048)
    moved_bytes = op.dram_read_bytes + op.dram_write_bytes
    assert op.time_ns >= moved_bytes / (chips * dram.channels * dram.channel_gb_per_s)
    in_dram = [name for name in "ab" if result.report.tensors[name].memory["buffer"] == "dram"]
    assert op.dram_read_bytes >= sum(data[name].nbytes for name in in_dram)
    for core in result.report.cores.values():
        assert min(core.busy_cycles, core.stalled_cycles, core.idle_cycles) >= 0
        assert core.busy_cycles + core.stalled_cycles + core.idle_cycles == result.cycles


def test_an_output_in_rows_is_refused():
    assert "reshard" in refusal(run, 64, 64, 64, memory={"pages": "rows"})


@pytest.mark.parametrize("layout", ["height_sharded", "width_sharded", "block_sharded"])
def test_a_sharded_init_updated_in_place_picks_the_program(layout):
    init = {"shape": [96, 640], "dtype": "bf16", "memory": {"layout": layout}}
    assert run(96, 256, 640, c=init, init="c", in_place=True).dram_write_bytes == 0


def test_sharded_weights_too_wide_for_one_worker_fall_back_to_a_multicast():
    weights = {"memory": {"buffer": "dram", "layout": "width_sharded"}}
    assert run(32, 64, 128_256, b=weights).settings["program"]["kind"] == "mcast_1d"


def test_a_block_of_lhs_that_all_batches_share_is_read_once():
    program = {"kind": "mcast_1d", "mcast_in0": False, "in0_block_w": 2}
    op = run(256, 64, 32, b={"shape": [5, 64, 32]}, indexing_maps="mk,bkn->bmn", program=program)
    assert op.dram_read_bytes == (8 * 2 + 5 * 2) * TILE_BYTES
