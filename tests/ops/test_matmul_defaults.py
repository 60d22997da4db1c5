"""The cost model that settles a matmul on chips that do not run TT-NN."""

import random
from statistics import fmean

import pytest

import shardsim
from shardsim.planning.passes import prepare
from shardsim.simulation.run import execute
from speed.measuring import matmul
from speed.tuning import CHIPS, random_matmul


def timed(workload):
    (op,) = shardsim.simulate(workload, timing_only=True).ops.values()
    return op


@pytest.mark.parametrize("chip", CHIPS.values(), ids=CHIPS)
def test_the_default_is_near_the_best_that_tuning_finds(chip):
    generator = random.Random(1)
    tunings = [shardsim.tune(random_matmul(generator, chip, largest=768)) for _ in range(5)]
    losses = [each.before.time_ns / each.after.time_ns - 1 for each in tunings]
    assert fmean(losses) <= 0.25
    assert max(losses) <= 0.6


@pytest.mark.parametrize("chip", ["reference", "wormhole_n150", "tpu_v5p"])
def test_no_run_beats_its_bound_and_the_estimate_is_near(chip):
    generator = random.Random(2)
    for _ in range(8):
        graph = prepare(random_matmul(generator, chip, largest=768))
        cycles, plan = execute(graph, timing_only=True).report.cycles, graph.nodes[0].plan
        assert plan.least_cycles <= cycles
        assert plan.estimated_cycles == pytest.approx(cycles, rel=0.4)


def test_the_bound_knows_dram_and_a_cores_own_link():
    def least_cycles(**hardware):
        workload = matmul({"extends": "reference"} | hardware, 32, 2048, 2048, program="mcast_1d")
        return prepare(workload).nodes[0].plan.least_cycles

    # The weights are 8 MiB, and every core needs all 128 KiB of lhs.
    assert least_cycles(dram={"channel_gb_per_s": 1}) >= 2**23 / 8
    assert least_cycles(noc={"flit_bytes": 1}) >= 2**17


def test_a_shorter_k_takes_less_time_though_the_grid_does_not_divide_it():
    short, long = (timed(matmul("reference", 1024, k, 1600)) for k in (1600, 3072))
    assert short.time_ns < 0.7 * long.time_ns


def test_small_batches_are_spread_over_all_cores():
    op = {"op": "matmul", "lhs": "z", "rhs": "z", "indexing_maps": "bmk,bnk->bmn"}
    workload = {"tensors": {"z": {"shape": [512, 27, 128], "dtype": "bf16"}}, "ops": {"y": op}}
    assert timed(workload).cores_used == 64


@pytest.mark.parametrize("shape", [(4096, 4096, 4096), (4372, 1504, 6112)])
def test_a_tpu_comes_near_its_peak_even_if_the_tiles_number_primes(shape):
    op = timed(matmul("tpu_v6e", *shape))
    assert op.flops / op.cycles >= (0.88 if shape[0] == 4096 else 0.7) * 2 * 262144


def test_given_keys_are_kept():
    given = {"kind": "mcast_2d", "grid": [3, 2], "in0_block_w": 1, "out_block_w": 1}
    program = timed(matmul("reference", 256, 256, 384, program=given)).settings["program"]
    assert given.items() <= program.items()
