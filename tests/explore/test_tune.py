import ast
import json
from contextlib import suppress

import numpy as np
import pytest

import shardsim
from shardsim.explore.rounds import overrides_of
from shardsim.explore.tuning.bounds import Bounds
from shardsim.planning.passes import prepare
from shardsim.simulation.run import execute
from support import refusal


def matmul(m, k, n, **keys):
    tensors = {"x": {"shape": [m, k], "dtype": "bf16"}, "w": {"shape": [k, n], "dtype": "bf16"}}
    op = {"op": "matmul", "lhs": "x", "rhs": "w"} | keys
    return {"hardware": "wormhole_n150", "tensors": tensors, "ops": {"y": op}}


# The last is so small that it is all latency, which no bound counts.
@pytest.mark.parametrize(
    ("shape", "prunes"), [((32, 256, 512), True), ((256, 128, 256), True), ((96, 96, 64), False)]
)
def test_tuning_finds_what_exhaustive_search_finds(shape, prunes):
    workload, times = matmul(*shape, fidelity="hifi4"), []
    graph = prepare(workload)
    (task,) = graph.nodes
    every = task.op.search_space(task.context, task.plan, any_fidelity=False)
    for overrides in [{}, *(overrides_of(each, [task], graph.workload) for each in every)]:
        with suppress(shardsim.InputError):
            candidate = prepare(workload, None, overrides)
            times.append(execute(candidate, timing_only=True).report.time_ns)
            assert Bounds(candidate, tuned=[]).least_time_ns(0) <= times[-1]
    tuning = shardsim.tune(workload, jobs=1)
    assert tuning.after.time_ns == min(times) < tuning.before.time_ns
    assert tuning.after.ops["y"].settings["fidelity"] == "hifi4"
    assert (tuning.pruned > 0) == prunes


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
    call = ast.parse(out[out.index("ttnn.Matmul") : out.index("The tuned")]).body[0].value
    arguments = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
    program = tuned.ops["y"].settings["program"]
    assert arguments["fused_activation"] == "ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU)"
    assert arguments["in0_block_w"] == str(program["in0_block_w"])
    assert arguments["per_core_N"] == str(program["per_core_n"])
