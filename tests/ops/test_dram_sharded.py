"""The DRAM-sharded program's rules, buffers, traffic and time."""

import numpy as np
import pytest

import shardsim
from support import refusal, run_op, small_integers

L1_SHARDS = {"buffer": "l1", "layout": "width_sharded"}
DRAM_SHARDS = {"buffer": "dram", "layout": "width_sharded"}


def run(m=32, k=1024, n=1536, chip="wormhole_n150", weights="bfp8", **overrides):
    """Overrides are dotted keys with `__` for a dot, inside the op unless they name a tensor."""
    tensors = {
        "x": {"shape": [m, k], "dtype": "bf16", "memory": L1_SHARDS},
        "w": {"shape": [k, n], "dtype": weights, "memory": DRAM_SHARDS},
    }
    dotted = {}
    for key, value in overrides.items():
        section = "tensors" if key.split("__")[0] in ("x", "w", "b") else "ops.y"
        dotted[f"{section}.{key.replace('__', '.')}"] = value
    op = {"op": "matmul", "lhs": "x", "rhs": "w", "program": {"kind": "dram_sharded"}}
    return run_op(op, chip, tensors=tensors, overrides=dotted, timing_only=True).report


def test_llamas_gate_projection_is_planned_as_in_tt_metal():
    report = run(k=4096, n=14336, weights="bfp4")
    op = report.ops["y"]
    assert report.tensors["x"].memory["shards"] == 64
    assert report.tensors["w"].memory["shard_shape"] == [4096, 38 * 32]
    assert (op.settings["program"]["in0_block_w"], op.settings["program"]["per_core_n"]) == (2, 7)
    # Two slots of activations, three of weights, and five subblocks of eight output tiles.
    assert op.l1_buffer_bytes == 2 * 2 * 2048 + 3 * 2 * 38 * 576 + 5 * 8 * 2048
    assert op.dram_read_bytes == 128 * 448 * 576
    assert report.channels["dram[0]"].requests == 64 * 19
    assert op.time_ns > 128 * 38 * 576 / 24


def test_a_wide_output_is_spread_over_all_cores_by_default():
    # K and N share only a factor of 2, and two shards of the output would fill L1.
    report = run(k=1024, n=32064)
    assert report.ops["y"].settings["program"]["per_core_n"] == 16


def test_only_the_cores_beside_the_channels_compute():
    report = run()
    computing = {name for name, core in report.cores.items() if "compute" in core.kernels}
    beside = ["3,7", "0,0", "0,3", "0,4", "4,0", "7,7", "4,1", "4,6", "4,5", "6,2", "4,3", "4,4"]
    assert computing == {f"dense[{place}]" for place in beside}


def test_each_step_is_multicast_to_the_whole_grid_with_a_flag():
    report = run(x__memory__shards=8, program__in0_block_w=2)
    idle_core = report.links["noc[1].node[9,7].eject"]
    assert (idle_core.payload_bytes, idle_core.packets) == (32 * 2048 + 16 * 4, 16 * 2)


def test_narrow_steps_are_bound_by_the_handshake_and_wide_ones_by_dram():
    narrow, wide = (
        run(k=4096, x__memory__shards=8, program__in0_block_w=w).ops["y"] for w in (1, 16)
    )
    assert (narrow.bottleneck, wide.bottleneck) == ("multicast_handshake", "dram_bandwidth")
    assert narrow.cycles > 2 * wide.cycles


def test_high_fidelity_is_bound_by_compute():
    op = run(k=4096, n=4096, weights="bfp4", fidelity="hifi4").ops["y"]
    assert op.bottleneck == "compute"
    assert op.cycles > 128 * 11 * 64


def test_relu_is_free_and_other_activations_are_not():
    plain, relu, fast, gelu = (
        run(program__fused_activation=each).cycles
        for each in (None, "relu", {"kind": "gelu", "params": [True]}, "gelu")
    )
    assert plain == relu < fast < gelu


def test_a_bias_is_read_from_the_workers_own_channels():
    plain, biased = run().ops["y"], run(b={"shape": [1536], "dtype": "bf16"}, bias="b").ops["y"]
    assert biased.dram_read_bytes - plain.dram_read_bytes == 48 * 2048
    assert biased.cycles > plain.cycles


def test_per_core_n_only_shards_the_output():
    narrow, wide = run(program__per_core_n=1), run(program__per_core_n=24)
    assert (narrow.tensors["y"].memory["shards"], wide.tensors["y"].memory["shards"]) == (48, 2)
    assert (
        narrow.cores["dense[0,0]"].kernels["compute"]["compute"]
        == wide.cores["dense[0,0]"].kernels["compute"]["compute"]
    )


def test_more_workers_on_a_channel_relieve_compute():
    keys = {"k": 2048, "n": 4096, "chip": "blackhole_p150", "weights": "bfp4", "fidelity": "hifi4"}
    keys |= {"x__memory__shards": 8}
    assert run(**keys, program__num_workers_per_dram_bank=2).cycles < 0.6 * run(**keys).cycles


def test_a_step_may_join_several_shards():
    joined = run(x__memory__shards=16, program__in0_block_w=8).ops["y"]
    whole = run(x__memory__shards=4, program__in0_block_w=8).ops["y"]
    assert joined.l1_buffer_bytes - whole.l1_buffer_bytes == 8 * 2048


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"m": 64}, "use M <= 32"),
        (
            {"m": 0, "chip": {"extends": "wormhole_n150", "limits": {"empty_matmuls": False}}},
            "above 0",
        ),
        ({"w__shape": [512, 1536]}, "K is 512"),
        ({"x__dtype": "i32"}, "has no i32 matmul"),
        ({"x__dtype": "f16"}, "has no f16"),
        ({"program__in0_block_w": 0}, "use 1 or more"),
        ({"program__in0_block_w": 3}, "does not divide K"),
        (
            {"k": 384, "x__memory__shards": 4, "program__in0_block_w": 2},
            "neither a divisor nor a multiple",
        ),
        ({"program__per_core_m": 2}, "use 1"),
        ({"n": 4096, "program__per_core_n": 1}, "use per_core_n: 2 or more"),
        ({"x__memory": {"buffer": "dram"}}, "lhs width_sharded in l1"),
        ({"x__memory__layout": "height_sharded"}, "lhs width_sharded in l1"),
        ({"x__memory__orientation": "column_major"}, "row_major"),
        ({"x__memory__shards": 12}, "use shards: 8"),
        ({"x__memory__shards": 17}, "use shards: 16"),
        ({"w__memory__layout": "interleaved"}, "rhs width_sharded in dram"),
        ({"w__memory__buffer": "l1"}, "rhs width_sharded in dram"),
        ({"w__memory__shard_shape": [1024, 1024]}, "use shard_shape: [1024, 128]"),
        ({"memory": {"buffer": "dram"}}, "width_sharded output in L1"),
        ({"program__fused_activation": "exp"}, "unknown value 'exp'"),
        ({"program__fused_activation": {"kind": "softplus", "params": [0]}}, "beta"),
        ({"program__fused_activation": {"kind": "silu", "params": [1]}}, "remove params"),
        ({"program__grid": [8, 8]}, "has no grid"),
        ({"program__num_workers_per_dram_bank": 2}, "use at most 1"),
        ({"x__shape": [2, 32, 1024], "indexing_maps": "bmk,kn->bmn"}, "no batches"),
        (
            {
                "b": {"shape": [1536], "dtype": "bf16", "memory": DRAM_SHARDS | {"shards": 6}},
                "bias": "b",
            },
            "sharded like the weights",
        ),
    ],
)
def test_each_rule_refuses_with_its_reason(change, words):
    assert words in refusal(run, **change)


def test_too_many_weight_shards_are_refused_and_a_width_is_derived():
    shape = {"k": 8192, "n": 1024, "chip": "blackhole_p150"}
    message = refusal(run, **shape, w__memory__shard_shape=[8192, 96])
    assert "11 shards, which do not fit 8 channels" in message
    assert "[8192, 128]" in message
    assert run(**shape).tensors["w"].memory["shard_shape"] == [8192, 128]


def test_a_block_too_large_for_l1_is_refused_with_one_that_fits():
    keys = {"k": 4096, "n": 14336, "x__memory__shards": 4, "program__per_core_n": 7}
    with pytest.raises(shardsim.CapacityError) as caught:
        run(**keys, program__in0_block_w=32)
    needed = 2 * 32 * 2048 + 3 * 32 * 38 * 1088 + 40 * 2048
    available = 1_499_136 - 104_000 - 32 * 2048 - 7 * 2048
    assert f"need {needed:,} B of each worker's L1, and {available:,} B" in str(caught.value)
    assert "use in0_block_w: 8" in caught.value.fix
    assert run(**keys, program__in0_block_w=8).cycles > 0


def test_the_reference_chip_takes_any_size():
    x, w = small_integers(0, 70, 90), small_integers(1, 90, 333)
    op = {"op": "matmul", "lhs": "x", "rhs": "w", "program": "dram_sharded"}
    np.testing.assert_array_equal(run_op(op, data={"x": x, "w": w}).outputs["y"], x @ w)
