import ast
import json

import numpy as np
import pytest

import shardsim
from shardsim.explore.previews import Previews
from shardsim.explore.rounds import overrides_of
from shardsim.explore.tuning.bounds import Bounds
from shardsim.planning.passes import prepare
from shardsim.simulation.run import execute
from support import refusal


def matmul(m, k, n, **keys):
    tensors = {"x": {"shape": [m, k], "dtype": "bf16"}, "w": {"shape": [k, n], "dtype": "bf16"}}
    op = {"op": "matmul", "lhs": "x", "rhs": "w"} | keys
    return {"hardware": "wormhole_n150", "tensors": tensors, "ops": {"y": op}}


@pytest.mark.parametrize("shape", [(32, 256, 512), (256, 128, 256), (96, 96, 64)])
def test_tuning_comes_near_exhaustive_search_with_far_fewer_runs(shape):
    workload, times = matmul(*shape, fidelity="hifi4"), {}
    graph = prepare(workload)
    (task,) = graph.nodes
    previews = Previews(graph, task, frees_results=False)
    for alternative in task.op.search_space(task.context, task.plan, any_fidelity=False):
        for preview in previews.of(alternative):
            if not preview.moves and preview.plan.work_key not in times:
                candidate = prepare(
                    workload, None, overrides_of(preview.alternative, [task], graph.workload)
                )
                report = execute(candidate, timing_only=True).report
                assert Bounds(candidate, tuned=[]).least_time_ns(0) <= report.time_ns
                assert report.warnings == []
                times[preview.plan.work_key] = report.time_ns
    tuning = shardsim.tune(workload)
    assert tuning.after.time_ns <= 1.03 * min(times.values())
    assert tuning.after.time_ns < tuning.before.time_ns
    assert tuning.after.ops["y"].settings["fidelity"] == "hifi4"
    assert tuning.simulated <= 9 < tuning.pruned


@pytest.mark.parametrize("memory", [None, "dram"])
def test_inputs_and_results_stay_out_of_l1_unless_their_moves_are_simulated(memory):
    # Sharded weights are so much faster in decode that moving lhs and the result pays.
    workload = matmul(32, 4096, 3072, memory=memory)
    workload["tensors"]["x"]["memory"], workload["tensors"]["w"]["dtype"] = memory, "bfp8"
    after = shardsim.tune(workload).after
    assert {after.report.tensors[name].memory["buffer"] for name in "xwy"} == {"dram"}
    assert after.ops["y"].settings["program"]["kind"] == "dram_sharded"
    assert list(after.ops) == ["y.reshard.x", "y", "y.reshard"]


def test_a_weight_whose_layout_is_given_keeps_it():
    workload = matmul(32, 1024, 1024)
    workload["tensors"]["w"]["memory"] = {"layout": "interleaved"}
    assert shardsim.tune(workload).after.report.tensors["w"].memory["layout"] == "interleaved"


def test_an_output_that_the_next_op_reads_may_move_to_l1():
    workload = matmul(1024, 64, 1024)
    workload["tensors"]["v"] = {"shape": [1024, 32], "dtype": "bf16"}
    workload["ops"]["z"] = {"op": "matmul", "lhs": "y", "rhs": "v"}
    report = shardsim.tune(workload).after.report
    assert [report.tensors[name].memory["buffer"] for name in "yz"] == ["l1", "dram"]
    assert report.warnings == []


def test_a_config_that_ttnn_would_refuse_is_replaced_even_if_it_is_quickest():
    workload = matmul(64, 64, 64)
    workload["tensors"]["w"]["shape"] = [4, 64, 64]
    workload["ops"]["y"]["program"] = "reuse"
    tuning = shardsim.tune(workload)
    assert len(tuning.before.report.warnings) == 1
    assert tuning.after.report.warnings == []
    assert tuning.after.time_ns > tuning.before.time_ns


def test_a_result_is_moved_into_shards_that_no_legal_program_could_fill():
    workload = matmul(64, 64, 64, memory={"layout": "height_sharded"})
    workload["tensors"]["w"]["shape"] = [3, 64, 64]
    tuning = shardsim.tune(workload)
    assert (len(tuning.before.report.warnings), tuning.after.report.warnings) == (1, [])
    assert tuning.after.report.tensors["y"].memory["layout"] == "height_sharded"


@pytest.mark.parametrize(
    ("chips", "lhs", "rhs"),
    [(2, [2, 64, 64], [2, 64, 64]), (1, [2, 4, 128, 64], [2, 1, 64, 128])],
    ids=["one batch on each chip", "a broadcast that TT-NN lacks"],
)
def test_any_batched_matmul_can_be_tuned(chips, lhs, rhs):
    shapes = {"tensors.x.shape": lhs, "tensors.w.shape": rhs, "hardware.chips": chips}
    tuning = shardsim.tune(matmul(1, 1, 1), overrides=shapes)
    assert tuning.after.time_ns < tuning.before.time_ns


def test_fidelity_falls_only_as_far_as_the_error_allows():
    # LoFi keeps 5 bits of the weights, for an error of a few percent; HiFi2 keeps all of bf16's 8.
    workload = matmul(256, 64, 256, fidelity="hifi4")
    workload["hardware"] = {"extends": "wormhole_n150", "dense_cores": {"grid": [1, 1]}}
    loose, tight = (shardsim.tune(workload, max_error=e, jobs=1).after for e in (0.5, 0.01))
    assert tight.ops["y"].error.relative <= 0.01 < loose.ops["y"].error.relative
    assert loose.time_ns < tight.time_ns
    assert "or more" in refusal(shardsim.tune, matmul(32, 32, 32), max_error=1e-9, jobs=1)


def test_limits_are_set_so_that_no_id_is_dropped():
    # Each of the 4 cores has 4 samples that want the same 3 rows, all of which core 0 owns.
    tensors = {"ids": {"values": [[0, 4, 8]] * 16}, "table": {"shape": [100, 32]}}
    op = {"op": "embedding_bag", "features": {"f": {"table": "table", "ids": "ids"}}}
    op |= {"max_ids_per_partition": 4, "on_overflow": "drop"}
    tuning = shardsim.tune({"tensors": tensors, "ops": {"y": op}}, jobs=1)
    before, after = (each.ops["y"].tables["table"] for each in (tuning.before, tuning.after))
    assert before.dropped_ids > 0 == after.dropped_ids
    assert (after.max_ids_per_partition, after.max_unique_ids_per_partition) == (12, 3)


def test_the_command_writes_a_workload_that_runs_and_prints_ttnns_config(cli, tmp_path):
    workload = matmul(64, 64, 64, program={"fused_activation": "relu"})
    np.save(tmp_path / "x.npy", np.ones((64, 64), np.float32))
    workload["tensors"]["x"] = {"file": "x.npy", "dtype": "bf16"}
    (tmp_path / "w.yaml").write_text(json.dumps(workload))
    status, out, _ = cli(
        "tune", "w.yaml", "--out", "out", "--jobs", "1", "--set", "hardware.clock_mhz=500"
    )
    tuned = shardsim.simulate("out/tuned.yaml")
    assert (status, tuned.report.hardware["clock_mhz"]) == (0, 500)
    assert tuned.outputs["y"].min() == 0
    script = ast.parse(out[out.index("import ttnn") : out.index("The tuned")])
    call = next(k.value for k in ast.walk(script) if getattr(k, "arg", "") == "program_config")
    arguments = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
    program = tuned.ops["y"].settings["program"]
    assert arguments["fused_activation"] == "ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU)"
    assert arguments["in0_block_w"] == str(program["in0_block_w"])
    assert arguments["per_core_N"] == str(program["per_core_n"])
