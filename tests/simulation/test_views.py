"""Views and writes in place, among other ops: their values, their order and their memory."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml

import shardsim
from strategies import SMALL
from support import small_integers

X, W, ROW = small_integers(0, 128, 32), small_integers(1, 32, 32), small_integers(2, 1, 32)
RELU_X = np.maximum(X, 0)


def run(ops, chips=1, **keys):
    given = {"x": X, "w": W, "row": ROW}
    data = {name: array for name, array in given.items() if f'"{name}"' in json.dumps(ops)}
    return shardsim.simulate({"ops": ops} | keys, SMALL | {"chips": chips}, tensors=data)


def reshape(source, *shape):
    return {"op": "reshape", "input": source, "shape": shape}


def relu(source, **keys):
    return {"op": "elementwise", "fn": "relu", "inputs": [source]} | keys


def write(source, into, *start):
    return {"op": "write_slice", "input": source, "into": into, "start": start}


def written(array, *rows):
    array = array.copy()
    array[list(rows)] = ROW
    return array


def views(result):
    return [name for name, op in result.ops.items() if op.bottleneck == "view"]


def end(op):
    return op.start_cycle + op.cycles


@pytest.mark.parametrize("chips", [1, 2, 4])
def test_views_between_matmuls_cost_nothing(chips):
    first, second = ({"op": "matmul", "lhs": lhs, "rhs": "w"} for lhs in ("x", "flat"))
    ops = {"a": first, "heads": reshape("a", 4, 32, 32), "flat": reshape("heads", -1, 32)}
    result = run(ops | {"b": second}, chips)
    np.testing.assert_array_equal(result.outputs["b"], X @ W @ W)
    assert views(result) == ["heads", "flat"]
    assert result.report.tensors["flat"].address == result.report.tensors["a"].address
    assert (
        result.report.cycles == run({"a": first, "b": second | {"lhs": "a"}}, chips).report.cycles
    )


@pytest.mark.parametrize("chips", [1, 3])
def test_a_reshape_that_moves_values_feeds_a_matmul(chips):
    ops = {
        "a": {"op": "matmul", "lhs": "x", "rhs": "w"},
        "wide": reshape("a", 32, 128),
        "b": {"op": "matmul", "lhs": "wide", "rhs": "x"},
    }
    np.testing.assert_array_equal(run(ops, chips).outputs["b"], (X @ W).reshape(32, 128) @ X)


def test_a_reshape_that_is_read_after_its_source_changes_is_a_copy():
    ops = {
        "early": reshape("x", 4, 32, 32),
        "late": reshape("early", 2, 64, 32),
        "new": write("row", "x", 5),
        "y": relu("late"),
    }
    result = run(ops)
    assert views(result) == ["early"]
    assert result.ops["new"].start_cycle >= end(result.ops["late"])
    np.testing.assert_array_equal(result.outputs["y"], RELU_X.reshape(2, 64, 32))


def test_a_write_waits_for_those_who_read_a_view_on_other_cores():
    lookup = {"op": "embedding", "input": "ids", "weight": "view", "engine": "sparse"}
    ops = {"view": reshape("x", 128, 32), "y": lookup, "new": write("row", "x", 5)}
    workload = {"tensors": {"x": {"memory": {"pages": "rows"}}}, "ops": ops}
    result = shardsim.simulate(workload, tensors={"x": X, "row": ROW, "ids": np.array([5, 9])})
    assert views(result) == ["view"]
    assert result.ops["new"].start_cycle >= end(result.ops["y"])
    np.testing.assert_array_equal(result.outputs["y"], X[[5, 9]])


def test_a_write_into_a_reshape_leaves_its_source_alone():
    result = run({"same": reshape("x", 128, 32), "new": write("row", "same", 5), "y": relu("x")})
    assert result.report.tensors["same"].address != result.report.tensors["x"].address
    np.testing.assert_array_equal(result.outputs["new"], written(X, 5))
    np.testing.assert_array_equal(result.outputs["y"], RELU_X)


@pytest.mark.parametrize("buffer", ["l1", "dram"])
def test_a_view_keeps_its_sources_bytes_until_its_last_use(buffer):
    ops = {
        "a": relu("x", memory=buffer),
        "view": reshape("a", 4, 32, 32),
        "during": relu("x", memory=buffer),
        "last": relu("view", memory=buffer),
        "later": relu("last", memory=buffer),
        "end": {"op": "concat", "inputs": ["x", "during"]},
    }
    result = run(ops)
    address = {name: tensor.address for name, tensor in result.report.tensors.items()}
    assert address["a"] == address["view"] == address["later"]
    assert address["a"] not in (address["during"], address["last"])


@pytest.mark.parametrize("chips", [1, 2, 3])
@pytest.mark.parametrize("second_into", ["x", "first"])
@pytest.mark.parametrize("memory", ["dram", {"layout": "height_sharded"}])
def test_two_writes_into_one_cache_are_both_read(chips, second_into, memory):
    ops = {
        "before": relu("x"),
        "first": write("row", "x", 5),
        "second": write("row", second_into, 100),
        "view": reshape("second", 1, 128, 32),
        "y": relu("view"),
    }
    result = run(ops, chips, tensors={"x": {"memory": memory}})
    np.testing.assert_array_equal(result.outputs["before"], RELU_X)
    np.testing.assert_array_equal(result.outputs["first"], written(X, 5))
    np.testing.assert_array_equal(result.outputs["y"][0], np.maximum(written(X, 5, 100), 0))
    assert views(result) == ["view"]
    assert result.ops["y"].start_cycle >= end(result.ops["second"])


def test_a_copy_on_other_chips_is_made_again_after_a_write():
    product = {"op": "matmul", "lhs": "x", "rhs": "w"}
    result = run({"a": product, "new": write("row", "w", 3), "b": product}, chips=2)
    np.testing.assert_array_equal(result.outputs["a"], X @ W)
    np.testing.assert_array_equal(result.outputs["b"], X @ written(W, 3))
    assert result.ops["b.reshard.w"].chip_link_bytes > 0


def test_a_shard_shape_binds_only_the_first_placement_of_an_input():
    # Each chip has 64 rows for the relu, and all 128 for the sum down the columns.
    tensors = {"x": {"memory": {"layout": "width_sharded", "shard_shape": [64, 32]}}}
    ops = {"a": relu("x"), "b": {"op": "reduce", "input": "x", "axis": 0}}
    np.testing.assert_array_equal(run(ops, 2, tensors=tensors).outputs["b"], X.sum(0))


def test_every_command_takes_a_workload_that_is_only_a_view(cli):
    ops = {"y": {"op": "reshape", "input": "x", "shape": [2, 32, 64]}}
    Path("w.yaml").write_text(yaml.safe_dump({"tensors": {"x": {"shape": [64, 64]}}, "ops": ops}))
    for command in ["run", "--trace"], ["check"], ["explain"], ["tune"]:
        assert cli(*command, "w.yaml")[0] == 0
    assert json.loads(Path("reports/w/report.json").read_text())["cycles"] == 0
    assert Path("reports/w/trace.json").exists()
