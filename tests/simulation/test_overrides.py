"""`--set` reaches every key however the file wrote it, and each printed command runs."""

import re
import shlex

import oslex
import pytest

import shardsim
from shardsim.config.model import Settings
from shardsim.config.reading import parse_assignment
from shardsim.config.short_forms import SHORT_FORMS
from shardsim.config.writing import set_flags
from support import refusal

RELU = {"op": "elementwise", "fn": "relu", "inputs": ["x"]}
TWO_OPS = {"tensors": {"x": {"shape": [32, 32]}}, "ops": {"first": RELU, "second": RELU}}
SHORT = """\
hardware: wormhole_n150
tensors:
  x: {shape: 32x256, dtype: bf16, memory: l1, fill: normal}
  w: {shape: [256, 384], dtype: bfp8}
  t: {shape: [64, 8]}
  i: {shape: [4, 2]}
  g: {shape: [4, 8]}
ops:
  up: {op: matmul, lhs: x, rhs: w, program: dram_sharded}
  on: {op: matmul, lhs: x, rhs: w, program: {kind: mcast_2d, fused_activation: gelu}}
  f: {op: elementwise, fn: hardtanh, inputs: [x]}
  bag: {op: embedding_bag, table: t, ids: i}
  step: {op: embedding_update, lookup: bag, grad: g, optimizer: sgd}
"""


def test_null_removes_an_op_or_a_key():
    assert list(shardsim.simulate(TWO_OPS, overrides={"ops.second": None}).ops) == ["first"]
    typed = {"tensors": {"x": {"shape": [32, 32], "dtype": "bf16"}}, "ops": {"y": RELU}}
    report = shardsim.simulate(typed, overrides={"tensors.x.dtype": None}).report
    assert report.tensors["x"].dtype == "f32"


def test_null_removes_an_op_of_a_base_or_of_a_repeat(tmp_path):
    (tmp_path / "base.yaml").write_text(str(TWO_OPS))
    derived = {"extends": str(tmp_path / "base.yaml"), "ops": {"first": None}}
    assert list(shardsim.load_workload(derived).ops) == ["second"]
    repeated = TWO_OPS | {"ops": {"r": {"op": "repeat", "times": 2, "ops": TWO_OPS["ops"]}}}
    left = shardsim.load_workload(repeated, overrides={"ops.r.first": None}).ops
    assert list(left) == ["r.0.second", "r.1.second"]


def test_an_empty_value_removes_no_op():
    assert "write ops.second=null" in refusal(parse_assignment, "ops.second=")


def test_removing_a_misspelt_op_is_refused():
    message = refusal(shardsim.load_workload, TWO_OPS, overrides={"ops.secnd": None})
    assert "did you mean 'second'" in message


@pytest.mark.parametrize(
    ("key", "value", "short", "long"),
    [
        ("ops.up.program.in0_block_w", 2, "dram_sharded", "{kind: dram_sharded, in0_block_w: 2}"),
        ("ops.on.program.fused_activation.params", [1], "gelu", "{kind: gelu, params: [1]}"),
        ("ops.f.fn.params", [0, 2], "hardtanh", "{kind: hardtanh, params: [0, 2]}"),
        ("ops.step.optimizer.learning_rate", 3, "sgd", "{kind: sgd, learning_rate: 3}"),
        ("tensors.x.fill.std", 5, "normal", "{kind: normal, std: 5}"),
        ("tensors.x.memory.pages", "rows", "l1", "{buffer: l1, pages: rows}"),
        ("tensors.x.shape.0", 64, "32x256", "[64, 256]"),
    ],
)
def test_an_override_reaches_into_a_short_form(tmp_path, key, value, short, long):
    (tmp_path / "short.yaml").write_text(SHORT)
    (tmp_path / "long.yaml").write_text(SHORT.replace(f": {short}", f": {long}"))
    changed = shardsim.load_workload(tmp_path / "short.yaml", overrides={key: value})
    written = shardsim.load_workload(tmp_path / "long.yaml")
    assert (changed.ops, changed.tensors) == (written.ops, written.tensors)


def test_every_key_with_a_short_form_is_listed():
    def subclasses(base):
        return [each for cls in base.__subclasses__() for each in (cls, *subclasses(cls))]

    classes = [cls for cls in subclasses(Settings) if cls.__module__.startswith("shardsim.")]
    found = {
        (key, short.shorthand)
        for cls in classes
        for key, field in cls.model_fields.items()
        for short in classes
        if short.shorthand and re.search(rf"\b{short.__name__}\b", str(field.annotation))
    }
    assert ("fill", "kind") in found
    assert found - {("carry", "next")} <= set(SHORT_FORMS.items())


@pytest.mark.parametrize("name", ["x=y", "a b", "it's", "$HOME", "a.b", "é;*"])
def test_each_line_that_explain_prints_runs(cli, tmp_path, name):
    op = {"op": "matmul", "lhs": "a", "rhs": "b", "program": {"kind": "mcast_2d", "in0_block_w": 1}}
    workload = {
        "hardware": {"extends": "reference", "dense_cores": {"grid": [2, 2]}},
        "tensors": {"a": {"shape": [32, 256]}, "b": {"shape": [256, 32]}},
        "ops": {name: op},
    }
    (tmp_path / "w.yaml").write_text(str(workload), "utf-8")
    lines = re.findall(r"--set .*", cli("explain", "w.yaml", "--timing-only")[1])
    assert lines
    for line in lines:
        assert cli("check", "w.yaml", *shlex.split(line))[0] == 0, line


def test_an_unescaped_equals_sign_in_a_name_is_explained():
    key, value = parse_assignment("ops.x=y.fn=silu")
    workload = TWO_OPS | {"ops": {"x=y": RELU}}
    assert r"write \= " in refusal(shardsim.load_workload, workload, overrides={key: value})


def test_flags_are_quoted_for_the_shell_of_the_system(monkeypatch):
    changes = {"ops.y.program": {"kind": "mcast_1d"}, "seed": 1}
    assert set_flags(changes) == "--set 'ops.y.program={kind: mcast_1d}' --set seed=1"
    monkeypatch.setattr(oslex, "quote", oslex.quote_ms)  # as it is on Windows
    assert set_flags(changes) == '--set "ops.y.program={kind: mcast_1d}" --set seed=1'
