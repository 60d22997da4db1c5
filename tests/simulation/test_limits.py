"""Each refusal here would exhaust the host, rather than fail the test, if it came too late."""

import pytest

import shardsim
from shardsim.config import host
from support import refusal, run_op

MATMUL = {"op": "matmul", "lhs": "a", "rhs": "b"}
BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    "text",
    [
        BOMB,
        "a: " + "[" * 10**6,
        "a0: &a0 {}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: *a{n}}}\n" for n in range(999)),
    ],
    ids=["aliases", "brackets", "merges"],
)
def test_a_file_that_expands_or_nests_too_far(tmp_path, text):
    (tmp_path / "w.yaml").write_text(text)
    assert "nests deeper than 32" in refusal(shardsim.load_workload, tmp_path / "w.yaml")


def test_a_file_that_is_too_large(tmp_path):
    with (tmp_path / "w.yaml").open("wb") as file:
        file.truncate(2**34)
    assert "limit of 64 MiB" in refusal(shardsim.load_workload, tmp_path / "w.yaml")


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"dense_cores.grid": [1000, 1000]}, "at most [32, 32]"),
        ({"dense_cores.grid": [32, 32], "chips": 512}, "chips, or fewer cores"),
    ],
)
def test_too_many_cores(overrides, words):
    assert words in refusal(shardsim.load_hardware, overrides=overrides)


def test_too_many_requests():
    tensors = {name: {"shape": [2**16] * 2, "dtype": "bf16"} for name in "ab"}
    op = MATMUL | {"program": {"out_block_h": 1, "out_block_w": 1}}
    message = refusal(run_op, op, tensors=tensors, timing_only=True)
    assert message.startswith("ops.y: the run would make about")


@pytest.mark.parametrize("op", [MATMUL, {"op": "reshard", "input": "a"}])
def test_a_tensor_that_no_dram_holds(op):
    tensors = {"a": {"shape": [2**23, 2**23]}, "b": {"shape": [2**23, 2**23]}}
    assert "DRAM channels" in refusal(run_op, op, tensors=tensors, timing_only=True)


def test_values_that_the_host_cannot_hold(monkeypatch):
    monkeypatch.setattr(host, "host_bytes", lambda: 2**20)
    tensors = {name: {"shape": [512, 512]} for name in "ab"}  # 1 MiB each
    assert "--timing-only" in refusal(run_op, MATMUL, tensors=tensors)
    assert run_op(MATMUL, tensors=tensors, timing_only=True).cycles


@pytest.mark.parametrize(
    "text", ["open('x', 'w')", "().__class__", "[1][0]", "1+" * 10**5 + "1"], ids=range(4)
)
def test_an_expression_is_only_arithmetic(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    assert "arithmetic" in refusal(shardsim.load_workload, "dlrm", overrides={"params.batch": text})
    sweep = {"workload": "dlrm", "axes": {"seed": [1]}, "constraints": f"cycles < {text}"}
    assert refusal(shardsim.sweep, sweep).startswith("constraints.0")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["../../escaped", "/tmp/escaped", "..", "a\\..\\b"])
def test_no_name_puts_a_file_outside_the_folder(cli, tmp_path, name):
    (tmp_path / "w.yaml").write_text(
        f"name: '{name}'\ntensors: {{x: {{shape: 4}}}}\n"
        f"ops: {{'{name}': {{op: reshard, input: x}}}}"
    )
    assert cli("run", "w.yaml", "--out", "a/b/c", "--trace", "--no-plots")[0] == 0
    assert {f.parent for f in tmp_path.rglob("*") if f.is_file()} == {tmp_path, tmp_path / "a/b/c"}
    assert list(shardsim.load_result("a/b/c").outputs) == [name]
