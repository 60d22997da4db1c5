"""The calls that `tune` prints, without the `ttnn` wheel."""

import ast
import code
import json
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

import shardsim
from shardsim.exporters.ttnn_calls import ttnn_calls
from shardsim.ops.base import BrokenRule
from shardsim.ops.matmul.op import Matmul
from shardsim.planning.passes import prepare
from shardsim.report import tuning
from support import WAITING, small_integers
from ttnn_cases import FORMS, matmul, placed, script_of
from ttnn_stand_ins import OPS


@pytest.fixture(autouse=True)
def ttnn(monkeypatch):
    """Stands in for the wheel: its ops compute with NumPy, and its configs take anything."""
    module = MagicMock(**OPS, experimental=SimpleNamespace(**OPS))
    module.UnaryOpType.RELU.name = "RELU"
    module.UnaryWithParam = lambda kind, *_: SimpleNamespace(op_type=kind)
    for kind in ("", "MultiCast", "MultiCast1D", "MultiCastDRAMSharded"):
        setattr(module, f"MatmulMultiCoreReuse{kind}ProgramConfig", SimpleNamespace)
    monkeypatch.setitem(sys.modules, "ttnn", module)


def defined_by(source):
    names = {}
    exec(source.encode(), names)  # as bytes, in which a comment could name an encoding
    return {name: each for name, each in names.items() if name not in ("ttnn", "__builtins__")}


def words_of(source):
    """Returns the source on one line, with its comments unwrapped."""
    return " ".join(source.replace("#", "").split())


def with_ops(names, **keys):
    workload = matmul(**keys)
    op = workload["ops"]["y"]
    return workload | {"ops": dict.fromkeys(names, op)}


@pytest.mark.parametrize("form", FORMS)
def test_a_call_computes_what_was_simulated(form):
    workload = FORMS[form]
    # Sums of 128 products of -1, 0 and 1 are exact in bf16, at any fidelity.
    arrays = {
        name: np.sign(small_integers(seed, *spec["shape"]))
        for seed, (name, spec) in enumerate(workload["tensors"].items())
    }
    source = script_of(workload)
    found = defined_by(source)["y_call"](**arrays)
    (expected,) = shardsim.simulate(workload, tensors=arrays).outputs.values()
    np.testing.assert_array_equal(found, expected, strict=True)
    assert max(map(len, source.splitlines())) <= 100


@pytest.mark.parametrize(
    ("form", "extra_ops"),
    [("bias", 0), ("transposed rhs", 0), ("init", 1), ("transposed init", 2), ("broadcast lhs", 2)],
)
def test_each_op_that_was_not_simulated_is_marked(form, extra_ops):
    assert words_of(script_of(FORMS[form])).count("was not simulated") == extra_ops


def test_a_rule_that_ttnn_would_refuse_is_a_comment(monkeypatch):
    broken = BrokenRule("program", "it needs\nmore", "use less")
    monkeypatch.setattr(Matmul, "broken_rules", lambda *_: [broken])
    source = script_of(matmul())
    assert r"# TT-NN would refuse this as simulated, since it needs\nmore; use less." in source
    assert "y_call" in defined_by(source)


def test_only_chips_that_run_ttnn_have_calls():
    assert ttnn_calls(prepare(matmul(hardware="tpu_v5p"))) == {}
    assert (
        ttnn_calls(prepare(matmul(hardware={"extends": "wormhole_n150", "software": "generic"})))
        == {}
    )


def test_what_ttnn_has_no_words_for_is_a_comment():
    chip = {"extends": "reference", "software": "ttnn"}
    source = script_of(matmul(placed(64, 128, dtype="f16"), hardware=chip))
    assert ("takes no f16" in source, defined_by(source)) == (True, {})
    assert "compute_kernel_config" not in script_of(matmul(hardware=chip))
    blocks = placed(128, 96, buffer="dram", layout="block_sharded")
    assert "interleaved DRAM stands in" in script_of(matmul(rhs=blocks))


def test_on_several_chips_the_shapes_are_each_chips():
    source = script_of(matmul((128, 128), hardware={"extends": "wormhole_n150", "chips": 2}))
    assert "on each of 2 chips" in source
    assert "lhs [64, 128], rhs [128, 96]" in source


@pytest.mark.parametrize(
    "name",
    [
        "a\nraise SystemExit",
        "a\rraise SystemExit",
        "a\u2028\x0c\x00\x1b[2J",
        "coding: nothing",
        "class",
        "ttnn",
        "3d",
        '\'"""\\',
        "投影",
        "x y" * 80,
    ],
)
def test_a_name_stays_text(name):
    workload = with_ops([name])
    workload["tensors"][f"{name}!"] = workload["tensors"].pop("lhs")
    workload["ops"][name]["lhs"] = f"{name}!"
    source = script_of(workload)
    assert [each.rpartition("_")[2] for each in defined_by(source)] == ["lhs", "rhs", "call"]
    assert all(line.isprintable() for line in source.split("\n"))


def test_matmuls_that_are_alike_share_a_call_and_others_never_share_a_name():
    workload = with_ops(["a.b", "twin", "a b"])
    workload["ops"]["a b"] = workload["ops"]["a b"] | {"fidelity": "hifi4"}
    source = script_of(workload)
    assert "'a.b' and 1 like it" in source
    functions = [each.name for each in ast.parse(source).body if isinstance(each, ast.FunctionDef)]
    assert functions == ["a_b_call", "a_b_2_call"]


def test_tune_prints_and_saves_a_script_that_can_be_pasted(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    chip = {"extends": "wormhole_n150", "dense_cores": {"grid": [1, 1]}}
    workload = with_ops(["[bold]y"], lhs=(32, 32), rhs=(32, 32), hardware=chip)
    (tmp_path / "w.yaml").write_text(json.dumps(workload))
    command = "tune", "w.yaml", "--out", "out", "--jobs", "1"
    out = cli(*command)[1]
    saved = (tmp_path / "out/tuned_ttnn.py").read_text()
    assert saved in out
    prompt = code.InteractiveConsole()
    for line in out[out.index("import ttnn") : out.index("The tuned")].splitlines():
        prompt.push(line)
    assert "bold_y_call" in prompt.locals

    monkeypatch.setattr(tuning, "_MOST_CALLS", 0)
    assert "tuned_ttnn.py has 1 more" in cli(*command)[1]
    (tmp_path / "w.yaml").write_text(json.dumps(WAITING))
    assert "ttnn" not in cli(*command)[1]
    assert not (tmp_path / "out/tuned_ttnn.py").exists()
