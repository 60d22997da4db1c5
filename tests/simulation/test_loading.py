"""Workload files as people write them, and the errors when they slip."""

import numpy as np
import pytest

import shardsim
from support import refusal

WORKLOAD = """\
params: {hidden: 64, twice: 2*hidden}
tensors:
  x: {shape: [32, hidden], dtype: bf16}
  w: {shape: [hidden, twice], dtype: bfp8}
ops:
  up:
    op: matmul
    lhs: x
    rhs: w
    fidelity: hifi2
    program:
      kind: dram_sharded
      in0_block_w: 2
"""


@pytest.fixture
def load(tmp_path):
    def load(text=WORKLOAD, encoding="utf-8", **overrides):
        (tmp_path / "w.yaml").write_text(text, encoding)
        return shardsim.load_workload(tmp_path / "w.yaml", overrides=overrides)

    return load


@pytest.mark.parametrize(
    ("old", "new", "where", "fix"),
    [
        (
            "in0_block_w",
            "in0_blok_w",
            ":13: ops.up.program.in0_blok_w: unknown key",
            "'in0_block_w'",
        ),
        ("tensors", "tensor", ":2: tensor: unknown key", "'tensors'"),
        ("op: matmul", "op: matmull", ":7: ops.up.op: unknown op", "'matmul'"),
        ("hifi2", "hifi5", ":10: ops.up.fidelity", "hifi"),
        ("bfp8", "bfp9", ":4: tensors.w.dtype", "bfp"),
        ("[32, hidden]", "[32, hiden]", ":3: tensors.x.shape.1", "'hidden'"),
        ("[32, hidden]", "[32, hidden/5]", ":3: tensors.x.shape.1", "use 13"),
        ("[32, hidden]", "[-1, hidden]", ":3: tensors.x.shape.0", "use 0 or more"),
        ("2*hidden", "9**9**9", ":1: params.twice", "arithmetic"),
        ("2*hidden", "'__import__(\"os\")'", ":1: params.twice", "arithmetic"),
        ("    rhs: w\n", "", ":6: ops.up: 'rhs' is missing", "add rhs"),
        ("    rhs: w\n", "    rhs: w\n    rhs: x\n", ":10: ops.up.rhs: duplicate key", "remove"),
        ("    lhs", "\tlhs", ":8: not valid YAML", "indent with spaces"),
        (
            "params",
            "hardware: wormhole\nparams",
            ":1: hardware: no file or preset",
            "'wormhole_n150'",
        ),
        ("params", "hardware:\n  dram: {chanels: 4}\nparams", ":2: dram.chanels", "'channels'"),
        ("params", "seed: &a [*a]\nparams", ":1: the file nests deeper", "alias"),
    ],
)
def test_an_error_has_file_line_key_and_a_fix(load, old, new, where, fix):
    problem, remedy = refusal(load, WORKLOAD.replace(old, new, 1)).split("\n")
    assert f"w.yaml{where}" in problem
    assert fix in remedy


def test_an_error_found_in_planning_has_its_line_too(load):
    workload = load(WORKLOAD.replace("in0_block_w: 2", "in0_block_w: 3"))
    assert "w.yaml:13: ops.up.program.in0_block_w" in refusal(shardsim.simulate, workload)


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        ("", "", "utf-8-sig"),
        ("", "", "utf-16"),
        ("\n", " # café\r\n", "cp1252"),
        ("bfp8", "BFLOAT8_B", "utf-8"),
        ("hifi2", "HiFi2", "utf-8"),
        ("64", "6.4e1", "utf-8"),
        ("64", "'6_4'", "utf-8"),
        ("{shape: [32, hidden], ", "{<<: {shape: [32, hidden], dtype: f32}, ", "utf-8"),
    ],
)
def test_other_spellings_mean_the_same(load, old, new, encoding):
    clean, variant = load(), load(WORKLOAD.replace(old, new), encoding)
    assert (variant.tensors, variant.ops) == (clean.tensors, clean.ops)


def test_a_tensor_may_be_called_on(load):
    assert list(load(WORKLOAD.replace(" x", " on")).tensors) == ["on", "w"]


def test_overrides_reach_params_ops_and_hardware(load):
    workload = load(**{"params.hidden": 128, "ops.up.dtype": "f32", "hardware.dram.channels": 2})
    assert (
        workload.tensors["w"].shape,
        workload.ops["up"].dtype,
        workload.hardware.dram.channels,
    ) == ((128, 256), "f32", 2)
    again = shardsim.simulate(workload, overrides={"params.hidden": 64}, timing_only=True).report
    assert (again.tensors["w"].shape, len(again.channels)) == ([64, 128], 2)


def test_an_override_changes_one_use_of_an_anchor():
    ops = shardsim.load_workload("llama_prefill", overrides={"ops.o.program.in0_block_w": 4}).ops
    assert (ops["qkv"].program.in0_block_w, ops["o"].program.in0_block_w) == (8, 4)


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("params.hiden", "did you mean 'hidden'"),
        ("ops.upp.fidelity", "did you mean 'up'"),
        ("hardware.dram.chanels", "override: dram.chanels"),
        ("ops.up.lhs.x", "set ops.up.lhs as a whole"),
    ],
)
def test_a_misspelt_override_is_refused(load, key, words):
    assert words in refusal(load, **{key: 1})


def test_files_are_relative_to_the_workload_that_names_them(tmp_path):
    (tmp_path / "my data").mkdir()
    np.savez(tmp_path / "my data/batch.npz", ids=np.arange(6), other=[1])
    (tmp_path / "my data/base.yaml").write_text(
        "tensors: {x: {file: batch.npz, key: ids, shape: [2, 3], dtype: f32}}\n"
        "ops: {y: {op: reshard, input: x}}"
    )
    (tmp_path / "top.yaml").write_text("extends: my data/base.yaml\n")
    output = shardsim.simulate(tmp_path / "top.yaml").outputs["y"]
    np.testing.assert_array_equal(output, np.float32([[0, 1, 2], [3, 4, 5]]), strict=True)


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        ({"file": "missing.npy"}, "No such file"),
        ({"file": "missing*.npy"}, "no file matches"),
        ({"file": "two.npz", "key": "idz"}, "did you mean 'ids'"),
        ({"file": "two.npz", "key": "ids", "shape": [3, 2]}, "use [2, 3]"),
        ({"file": "two.npz", "key": "big", "dtype": "i8"}, "300 has no i8 value"),
        ({"file": "pickled.npy"}, "numpy.save"),
        ({"values": [[1], [2, 3]]}, "equal length"),
        ({"shape": [2], "dtype": "i8", "fill": {"high": 1000}}, "has no i8 value"),
        ({"shape": [2], "fill": {"kind": "normal", "high": 3}}, "use kind: uniform or zipf"),
        ({}, "no shape and no data"),
    ],
)
def test_bad_data_is_refused(tmp_path, monkeypatch, tensor, words):
    monkeypatch.chdir(tmp_path)
    np.savez("two.npz", ids=np.ones((2, 3)), big=[300])
    np.save("pickled.npy", np.array([{}], object))
    message = refusal(
        shardsim.simulate, {"tensors": {"x": tensor}, "ops": {"y": {"op": "reshard", "input": "x"}}}
    )
    assert message.startswith("tensors.x")
    assert words in message


def test_an_array_that_no_op_reads_is_refused():
    assert "did you mean 'table'" in refusal(
        shardsim.simulate, "csr_lookup", tensors={"tabel": [1]}
    )
