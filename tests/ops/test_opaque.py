import numpy as np

import shardsim
from support import refusal, run_op

WAIT = {"op": "opaque", "time_ns": "3 us"}


def test_its_time_is_given_and_set_apart(tmp_path):
    result = run_op(WAIT)
    assert (result.time_ns, result.report.given_ns, result.ops["y"].bottleneck) == (
        3000,
        3000,
        "given",
    )
    assert not result.outputs
    result.save(tmp_path)
    assert "Given, not simulated: 3 us" in (tmp_path / "report.html").read_text()


def test_it_stands_between_its_inputs_and_its_readers():
    ops = {
        "b": {"op": "reshard", "input": "y"},
        "y": WAIT | {"inputs": "a", "shape": [4, 8]},
        "a": {"op": "reshard", "input": "x"},
    }
    result = shardsim.simulate({"tensors": {"x": {"shape": 2, "dtype": "bf16"}}, "ops": ops})
    assert result.ops["b"].start_cycle == result.ops["a"].cycles + 500 + 3000 + 500
    np.testing.assert_array_equal(result.outputs["b"], result.outputs["y"])
    assert (result.report.tensors["y"].dtype, result.ops["y"].error) == ("bf16", None)
    assert "stand-ins" in result.report.notes[0]


def test_only_an_output_has_a_dtype():
    assert "add shape" in refusal(run_op, WAIT | {"dtype": "bf16"})


def test_inputs_that_are_not_resident_take_turns_in_memory():
    tensor = {"shape": [1024, 320], "memory": {"layout": "height_sharded", "shards": 1}}
    workload = {
        "tensors": {"a": tensor, "b": tensor},
        "ops": {"y": WAIT | {"inputs": "a"}, "z": WAIT | {"inputs": "b"}},
    }
    assert "B of L1" in refusal(shardsim.simulate, workload)
    report = shardsim.simulate(workload | {"resident_inputs": False}).report
    assert report.memory.peak_l1_bytes == 1024 * 320 * 4
