"""What ran but should not be trusted is stored in the report, and said before all else."""

import json
import math
import re

import numpy as np
import pytest

import shardsim
from support import run_op

COPY = {"op": "reshard", "input": "x"}
DOUBTFUL = """\
tensors:
  x: {values: [[0.25, -0.5], [0.125, 3]], dtype: i8}
ops:
  y: {op: reshard, input: x}
"""
MEASURED = {
    "hardware": "wormhole_n150",
    "tensors": {"x": {"shape": [32, 32], "dtype": "bf16"}},
    "ops": {"y": COPY | {"measured_ns": 1000}},
}


def warnings_of(**tensor):
    return run_op(COPY, tensors={"x": tensor}).report.warnings


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        ({"values": [0.04, -0.03, 2, 0], "dtype": "i8"}, "i8 destroys 2 of its 4 values"),
        ({"values": [1e6, 1, -7e4], "dtype": "f16"}, "2 of its 3 values, which became infinite"),
        ({"values": [1e-9, 1], "dtype": "f16"}, "1 of its 2 values, which became 0"),
        ({"values": [1e300, 1]}, "f32 destroys 1 of its 2"),
        ({"shape": [4], "dtype": "f16", "fill": {"kind": "constant", "value": 1e5}}, "100%"),
        ({"shape": [4], "dtype": "i8", "fill": {"kind": "normal", "std": 0.02}}, "100%"),
        ({"shape": [4], "dtype": "i8", "fill": {"low": -0.5, "high": 0.5}}, "100%"),
        ({"values": [1, None]}, "null was read as NaN, in 1 of the values"),
    ],
)
def test_a_conversion_that_destroys_values_counts_them(tensor, words):
    (warning,) = warnings_of(**tensor)
    assert words in warning


def test_ids_that_a_float_cannot_hold_are_counted():
    tensors = {"t": {"shape": [999, 1]}, "i": {"values": [[256, 257]], "dtype": "bf16"}}
    result = run_op({"op": "embedding", "weight": "t", "input": "i"}, tensors=tensors)
    assert "bf16 destroys 1 of its 2 values" in result.report.warnings[0]


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", "bfp8", "bfp4"])
def test_rounding_is_no_cause_for_a_warning(dtype):
    values = np.random.default_rng(0).normal(size=(64, 64))
    assert warnings_of(values=values.tolist(), dtype=dtype) == []
    assert warnings_of(shape=[64, 64], dtype=dtype) == []


def test_nan_and_infinity_are_read_and_stored(tmp_path):
    (tmp_path / "w.yaml").write_text(
        "tensors:\n  x: {values: [.nan, .inf, -.Inf, +.INF, 2]}\n"
        "  m: {shape: [5], fill: {kind: constant, value: -.inf}}\n"
        "ops: {y: {op: reshard, input: x}, z: {op: reshard, input: m}}"
    )
    shardsim.simulate(tmp_path / "w.yaml").save(tmp_path / "out", plots=False)
    stored = json.loads((tmp_path / "out/report.json").read_text(), parse_constant=pytest.fail)
    again = shardsim.simulate(stored["workload"])
    np.testing.assert_array_equal(again.outputs["y"], [math.nan, math.inf, -math.inf, math.inf, 2])
    assert (again.outputs["z"] == -math.inf).all()
    assert again.report.warnings == []


@pytest.mark.parametrize(
    ("text", "where"),
    [
        ("ops:\n  y:\n    # dtype: f32\n  z: {op: reshard, input: x}", "w.yaml:3: ops.y"),
        ("hardware:", "w.yaml:2: hardware"),
        ("hardware:\n  extends: wormhole_n150\n  dram:\n    banks:", "w.yaml:5: dram.banks"),
    ],
)
def test_an_empty_key_that_drops_what_it_extends_is_warned_of(tmp_path, text, where):
    (tmp_path / "base.yaml").write_text(str(MEASURED | {"ops": {"y": COPY}}))
    (tmp_path / "w.yaml").write_text(f"extends: base.yaml\n{text}")
    (warning,) = shardsim.simulate(tmp_path / "w.yaml").report.warnings
    assert f"{where}: it is empty" in warning


def test_a_name_is_no_unit():
    op = {"op": "reshard", "input": "table-4gb"}
    assert run_op(op, tensors={"table-4gb": {"shape": [4]}}).report.warnings == []


def test_a_unit_that_may_mean_bits_says_how_it_was_read(tmp_path):
    (tmp_path / "chip.yaml").write_text(
        "description: 3 kb of text\ndram: {channel_gb_per_s: 20 gb/s}\n"
        "dense_cores: {l1_bytes: 1500kb}"
    )
    report = run_op(COPY, tmp_path / "chip.yaml", tensors={"x": {"shape": [4]}}).report
    assert report.hardware["dense_cores"]["l1_bytes"] == 1_500_000
    rate, size = report.warnings
    assert "chip.yaml:2: dram.channel_gb_per_s: '20 gb/s' was read as 20 GB/s" in rate
    assert "chip.yaml:3: dense_cores.l1_bytes: '1500kb' was read as 1500 kB" in size


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"hardware": "blackhole_p150"}, "not of blackhole_p150"),
        ({"overrides": {"hardware": "reference"}}, "not of reference"),
        ({"overrides": {"hardware.clock_mhz": 500}}, "not of that chip with your changes"),
    ],
)
def test_times_measured_on_another_chip_are_said_to_be(options, words):
    (warning,) = shardsim.simulate(MEASURED, **options).report.warnings
    assert "those of wormhole_n150" in warning
    assert words in warning


def test_measured_times_stay_with_the_chip_of_the_file_that_gives_them(tmp_path):
    assert shardsim.simulate(MEASURED, "wormhole_n150").report.warnings == []
    (tmp_path / "base.yaml").write_text(str(MEASURED))
    derived = {"extends": str(tmp_path / "base.yaml"), "hardware": "reference"}
    assert "those of wormhole_n150" in shardsim.simulate(derived).report.warnings[0]


@pytest.mark.parametrize("command", ["run", "check", "explain", "tune"])
def test_each_command_says_a_warning_first(cli, tmp_path, command):
    (tmp_path / "w.yaml").write_text(
        "params: {size: 1 kb}\ntensors: {x: {shape: [32, 32]}}\n"
        "ops: {y: {op: matmul, lhs: x, rhs: x}}"
    )
    assert cli(command, "w.yaml")[1].startswith("Warning: w.yaml:1: params.size: '1 kb'")


def test_a_warning_is_stored_and_heads_the_page_and_a_comparison(cli, tmp_path):
    (tmp_path / "<b>.yaml").write_text(DOUBTFUL)
    cli("run", "<b>.yaml", "--out", "out")
    (warning,) = shardsim.load_result("out").report.warnings
    assert warning.startswith("<b>.yaml:2: tensors.x.dtype: i8 destroys 3 of its 4 values")
    page = (tmp_path / "out/report.html").read_text()
    assert re.search(r"</h1>\s*<p [^>]*><b>Warning:</b> &lt;b&gt;.yaml:2", page)
    assert cli("compare", "out", "out")[1].startswith("Warning: A: <b>.yaml:2")


def test_a_sweep_keeps_the_warnings_of_its_points_even_if_it_reuses_them(cli, tmp_path):
    (tmp_path / "w.yaml").write_text(DOUBTFUL)
    (tmp_path / "s.yaml").write_text(
        "workload: w.yaml\naxes: {seed: [1, 2]}\nobjectives: [relative_error]\n"
        "constraints: [sram_bytes < 1 gb]"
    )
    for _ in range(2):
        assert cli("sweep", "s.yaml", "--out", "out", "--jobs", "1")[1].startswith("Warning: ")
        unit, conversion = shardsim.SweepResult.load("out").warnings
        assert "'1 gb' was read as 1 GB" in unit
        assert "i8 destroys 3" in conversion
    assert "i8 destroys 3" in (tmp_path / "out/sweep.html").read_text()
