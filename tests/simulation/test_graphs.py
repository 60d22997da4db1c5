from itertools import pairwise

import numpy as np
import pytest

import shardsim
from shardsim.ops.matmul.plan import MatmulPlan
from support import refusal, small_integers

SQUARE = {"shape": [256, 256], "dtype": "bf16"}
SQUARE_BYTES = 256 * 256 * 2
BAG = {"op": "embedding_bag", "table": "t", "ids": "ids"}
TENSORS = {"x": SQUARE, "t": {"shape": [10**5, 64]}, "ids": {"shape": [256, 16]}}


def matmul(lhs, rhs="x", **keys):
    return {"op": "matmul", "lhs": lhs, "rhs": rhs} | keys


def run(ops, tensors=TENSORS, hardware=None, **options):
    return shardsim.simulate({"tensors": tensors, "ops": ops}, hardware, **options)


def end(op):
    return op.start_cycle + op.cycles


def test_ops_feed_each_other_by_name_in_any_written_order():
    x = small_integers(0, 40, 40)
    result = shardsim.simulate(
        {"ops": {"cube": matmul("square"), "square": matmul("x")}}, tensors={"x": x}
    )
    np.testing.assert_array_equal(result.outputs["cube"], x @ x @ x)
    assert result.ops["cube"].start_cycle == end(result.ops["square"]) + 500  # the launch gap
    assert result.cycles == end(result.ops["cube"])


def test_sparse_and_dense_ops_overlap_and_contend():
    together = run({"bag": BAG, "mm": matmul("x")})
    in_turn = run({"bag": BAG, "mm": matmul("x", after="bag")})
    assert together.ops["mm"].start_cycle == together.ops["bag"].start_cycle == 0
    assert in_turn.ops["mm"].start_cycle > end(in_turn.ops["bag"])
    assert together.cycles < in_turn.cycles
    assert together.ops["mm"].cycles > 1.1 * in_turn.ops["mm"].cycles


def test_independent_ops_on_the_same_cores_take_turns():
    ops = run({"first": matmul("x"), "second": matmul("x")}).ops
    assert ops["second"].start_cycle > end(ops["first"])


def test_an_op_in_place_waits_for_earlier_readers_and_is_seen_by_later_ones():
    a, c = small_integers(0, 8, 8), small_integers(1, 8, 8)
    ops = {
        "before": {"op": "segment_sum", "input": "c", "segment_ids": "ids"},
        "update": matmul("a", "a", init="c", in_place=True),
        "after": {"op": "segment_sum", "input": "c", "segment_ids": "ids"},
    }
    result = shardsim.simulate({"ops": ops}, tensors={"a": a, "c": c, "ids": np.arange(8)})
    assert result.ops["update"].start_cycle > end(result.ops["before"])
    np.testing.assert_array_equal(result.outputs["before"], c)
    np.testing.assert_array_equal(result.outputs["after"], c + a @ a)


def test_a_reshard_that_an_op_needs_is_inserted_shown_and_shared():
    tensors = {"x": {"shape": [32, 256], "dtype": "bf16"}, "v": SQUARE, "w": SQUARE}
    sharded = matmul("h", "w", program="dram_sharded")
    result = run({"h": matmul("x", "v"), "q": sharded, "k": sharded}, tensors, "wormhole_n150")
    assert [(name, op.inserted) for name, op in result.ops.items()] == [
        ("h", False),
        ("q.reshard.h", True),
        ("q", False),
        ("k", False),
    ]
    assert result.ops["q.reshard.h"].dram_read_bytes == 32 * 256 * 2
    assert list(result.outputs) == ["h", "q", "k"]


@pytest.mark.parametrize("buffer", ["dram", "l1"])
def test_tensors_are_freed_after_their_last_use(buffer):
    # Room for three of the tensors, in a chain of ten.
    hardware = {
        "dram": {"channel_bytes": 3 * SQUARE_BYTES // 8},
        "dense_cores": {"l1_bytes": 64 * 1024 + 7 * 2048},
    }
    names = ["x", *(f"h{n}" for n in range(9))]
    chain = {
        new: {"op": "elementwise", "fn": "relu", "inputs": old, "memory": buffer}
        for old, new in pairwise(names)
    }
    memory = run(chain, {"x": SQUARE | {"memory": buffer}}, hardware).report.memory
    assert memory.peak_dram_bytes == (2 * SQUARE_BYTES if buffer == "dram" else 0)
    assert memory.peak_l1_bytes == (4 + 2 * (buffer == "l1")) * 2048  # two slots in and two out
    chain["all"] = {"op": "elementwise", "fn": "add", "inputs": names}
    with pytest.raises(shardsim.CapacityError, match="B are available"):
        run(chain, {"x": SQUARE | {"memory": buffer}}, hardware)


def test_a_model_too_big_for_its_chips_says_how_many_it_needs():
    overrides = {"params.batch": 64, "hardware.chips": 1}
    message = refusal(shardsim.simulate, "dlrm_mlperf", "reference", overrides=overrides)
    assert "use at least 4 chips" in message  # 104.5 GB, at 34.4 GB each


def test_dense_ops_are_data_parallel_and_say_what_that_leaves_out():
    tensors = {"x": {"shape": [4096, 256], "dtype": "bf16"}, "w": SQUARE}
    one, four = (run({"y": matmul("x", "w")}, tensors, {"chips": chips}) for chips in (1, 4))
    assert four.ops["y"].error.relative < 2**-8
    assert four.cycles < one.cycles / 2
    assert four.ops["y"].chip_link_bytes == 0
    assert "all-reduce is not modelled" in four.report.notes[0]


def test_a_split_tensor_that_every_chip_needs_whole_is_gathered():
    result = run({"h": matmul("x"), "y": matmul("x", "h")}, {"x": SQUARE}, {"chips": 2})
    assert result.ops["y.reshard.h"].chip_link_bytes == SQUARE_BYTES


@pytest.mark.parametrize("engine", ["sparse", "dense"])
@pytest.mark.parametrize("batch", [1, 4096])
def test_a_matmul_waits_for_its_gather(engine, batch):
    tensors = {
        "ids": {"shape": [batch]},
        "t": {"shape": [10**5, 256], "dtype": "bf16"},
        "w": SQUARE,
    }
    gather = {"op": "embedding", "input": "ids", "weight": "t", "engine": engine}
    report = run({"rows": gather, "y": matmul("rows", "w")}, tensors, timing_only=True).report
    assert report.ops["y"].start_cycle > end(report.ops["rows"])
    assert (report.cores["sparse[0]"].busy_cycles > 0) == (engine == "sparse")


def test_a_cycle_and_an_unknown_name_are_clear_errors():
    assert "cycle: a -> b -> a" in refusal(run, {"a": matmul("b"), "b": matmul("a")})
    assert "ops.a.rhs: there is no tensor or output called 'idz'" in refusal(
        run, {"a": matmul("x", "idz")}
    )
    assert "already names a tensor" in refusal(run, {"x": matmul("x")})
    assert "time depends on its values" in refusal(run, {"h": matmul("x"), "y": BAG | {"ids": "h"}})


def test_a_block_that_the_plan_skips_shows_as_error(monkeypatch):
    pieces = MatmulPlan._pieces
    monkeypatch.setattr(MatmulPlan, "_pieces", lambda plan: list(pieces(plan))[1:])
    error = run({"y": matmul("x")}).ops["y"].error
    assert error.relative == pytest.approx((1 / 64) ** 0.5, rel=0.3)


def test_the_error_figures_are_those_of_numpy():
    random = np.random.default_rng(0)
    x = (100 + random.normal(size=(300, 300))).astype(np.float32)
    result = shardsim.simulate(
        {"ops": {"y": {"op": "reshard", "input": "x", "dtype": "bf16"}}}, tensors={"x": x}
    )
    got, want, error = (
        result.outputs["y"].astype(float).ravel(),
        x.astype(float).ravel(),
        result.ops["y"].error,
    )
    assert error.max_abs == abs(got - want).max()
    assert error.relative == pytest.approx(np.linalg.norm(got - want) / np.linalg.norm(want))
    assert error.correlation == pytest.approx(np.corrcoef(got, want)[0, 1])


def test_runs_repeat_exactly_and_timing_only_gives_the_same_cycles():
    small = {"params.batch": 64}
    first, again = (shardsim.simulate("dlrm", overrides=small) for _ in range(2))
    timed = shardsim.simulate("dlrm", overrides=small, timing_only=True)
    assert first.report == again.report
    assert (timed.cycles, timed.report.links, dict(timed.outputs)) == (
        first.cycles,
        first.report.links,
        {},
    )
    reseeded = shardsim.simulate("dlrm", overrides=small | {"seed": 1})
    assert (reseeded.outputs["click"] != first.outputs["click"]).any()


@pytest.mark.parametrize(
    "name", ["dlrm", "csr_lookup", "token_embedding", "graph_pooling", "int8_linalg", "dram_stream"]
)
def test_a_reports_resolved_inputs_run_again_to_the_same_cycles(name):
    report = shardsim.simulate(name, timing_only=True).report
    assert (
        shardsim.simulate(report.workload, report.hardware, timing_only=True).cycles
        == report.cycles
    )


def test_an_op_in_place_does_not_overtake_a_reader_that_has_to_wait():
    ops = {
        "reader": {"op": "elementwise", "fn": "add", "inputs": ["c", "late"]},
        "update": matmul("a", "a", init="c", in_place=True),
        "late": {"op": "reshard", "input": "a"},
    }
    assert (
        shardsim.simulate({"ops": ops}, tensors={"a": [[1.0]], "c": [[10.0]]})
        .outputs["reader"]
        .item()
        == 11
    )
