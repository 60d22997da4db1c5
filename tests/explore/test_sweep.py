"""Sweeps of a kernel that only waits, so that every time is known."""

import csv
import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsim
from shardsim.config.shipped import shipped
from shardsim.explore.sweeps.axes import Grid, axis_values
from shardsim.explore.sweeps.constraints import Constraint
from shardsim.explore.sweeps.study import Study
from shardsim.report.plots.sweep import influences
from shardsim.results.sweep import pareto_front
from support import WAITING, refusal

AXES = {"params.a": [100, 200, 300], "params.b": [1000, 2000]}


def sweep(axes=AXES, *, out=None, jobs=1, **keys):
    return shardsim.sweep({"workload": WAITING, "axes": axes} | keys, out=out, jobs=jobs)


def column(result, name):
    return [row[name] for row in result.rows]


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ({"from": 1, "to": 8, "times": 2}, [1, 2, 4, 8]),
        ({"from": 0, "to": 0.3, "step": 0.1}, [0, 0.1, 0.2, 0.3]),
        ({"from": 9, "to": 2, "step": -3}, [9, 6, 3]),
        ({"from": 1, "to": 3}, [1, 2, 3]),
        ("lofi", ["lofi"]),
    ],
)
def test_axis_values(axis, values):
    assert axis_values(axis) == values


def test_axes_can_move_together():
    grid = Grid.of({"a": [1, 2], "b": [3, 4], "c": [5, 6]}, [["a", "c"]])
    points = [tuple(grid.point(index).values()) for index in range(grid.size)]
    assert points == [(1, 3, 5), (1, 4, 5), (2, 3, 6), (2, 4, 6)]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=20))
def test_the_front_has_just_the_unbeaten_rows(pairs):
    rows = [{"status": "ok", "x": x, "y": y} for x, y in pairs]
    unbeaten = [
        p for p in pairs if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in pairs)
    ]
    front = pareto_front(rows, {"x": "min", "y": "max"})
    assert sorted((row["x"], row["y"]) for row in front) == sorted(unbeaten)


def test_a_grid_gives_the_same_rows_on_any_number_of_workers():
    one, two = sweep(), sweep(jobs=2)
    assert column(one, "cycles") == [1100, 2100, 1200, 2200, 1300, 2300]
    assert one.rows == two.rows
    # The variances of a and b are 20,000 / 3 and 250,000.
    assert influences(one) == pytest.approx({"params.b": 75 / 77, "params.a": 2 / 77})
    lines = one.plot("params.a", "cycles", "params.b").axes[0].lines
    assert [list(line.get_ydata()) for line in lines] == [[1100, 1200, 1300], [2100, 2200, 2300]]


@pytest.mark.parametrize("search", ["random", "optuna"])
def test_a_search_keeps_to_its_budget_and_its_seed(search):
    axes = {key: {"from": 1, "to": 1000} for key in AXES}
    one, two, other = (
        sweep(axes, search=search, budget=24, seed=seed, jobs=jobs)
        for seed, jobs in ((1, 1), (1, 2), (2, 1))
    )
    assert len({(row["params.a"], row["params.b"]) for row in one.rows}) == 24
    assert one.rows == two.rows != other.rows


def test_optuna_moves_towards_the_objective_and_can_use_up_a_space():
    axes = {key: {"from": 1, "to": 1000} for key in AXES}
    low, high = (
        np.median(column(sweep(axes, search="optuna", budget=64, objectives=way), "cycles"))
        for way in ({"cycles": "min"}, {"cycles": "max"})
    )
    assert low < 800 < 1200 < high  # at random, the median is 1000
    assert sweep(search="optuna", budget=99).rows == sweep().rows


def test_constraints_rule_points_out_before_or_after_they_run():
    result = sweep(constraints=["params.a * 10 != params.b", "time_ns < 2.2e3"])
    assert [row["cycles"] for row in result.rows if row["status"] == "ok"] == [2100, 1200, 1300]
    assert column(result, "cycles") == [None, 2100, 1200, None, 1300, 2300]


def test_a_constraint_has_the_arithmetic_of_params_and_may_bound_both_sides():
    result = sweep(constraints=["2**10 < params.a + params.b // 1 <= 1.2 us"])
    assert column(result, "cycles") == [1100, None, 1200, None, None, None]


def test_a_constraint_keeps_the_spelling_of_a_name():
    assert Constraint("params.\u00b5 < 2", ["params.\u00b5"]).is_broken_by({"params.\u00b5": 3})


def test_a_search_may_draw_from_an_axis_that_is_too_long_for_a_grid():
    result = sweep({"params.a": {"from": 0, "to": 10_000}}, search="random", budget=3)
    assert column(result, "cycles") == [a + 1 for a in column(result, "params.a")]
    assert len(result.rows) == 3


def test_a_missing_optuna_is_installed_from_the_clone(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert 'pip install ".[search]"' in refusal(sweep, search="optuna", budget=2)


def test_values_are_computed_only_for_an_objective_that_needs_them():
    keys = {
        "workload": "llama_decode_matmul",
        "set": {"params.hidden": 1024, "params.intermediate": 1024},
    }
    keys["set"]["ops.up.program.in0_block_w"] = 1
    axes = {"ops.up.fidelity": ["lofi", "hifi4"]}
    assert column(sweep(axes, **keys), "relative_error") == [None, None]
    lofi, hifi4 = column(sweep(axes, objectives="relative_error", **keys), "relative_error")
    assert lofi > hifi4 > 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "axes:\n  hardware.dram.chanels: [1]",
            r"s.yaml:3: axes.hardware.dram.chanels.*'channels'",
        ),
        ("axes:\n  params.bach: [1]", r"s.yaml:3.*'batch'"),
        ("axes:\n  ops.lokup.stack: [true]", r"s.yaml:3.*'lookup'"),
        ("axes:\n  hardware: [reference, wormhole]", "wormhole_n150"),
        ("axes:\n  seed: {from: 1, to: 9, times: 1}", "s.yaml:3.*never gets from"),
        ("axes:\n  seed: {from: 0, to: 10000}", "10,001 points.*add search: random"),
        ("axes:\n  seed: {from: 0, to: 1e9}", "s.yaml:3.*use a larger step"),
        ("axes: {seed: [1]}\nconstraints: [seed]", "s.yaml:3.*one comparison"),
        ("axes: {seed: [1]}\nconstraints: ['open(1) < 2']", "s.yaml:3"),
        ("axes:\n  seed: []", "no values"),
        ("axes: {seed: {from: 1, to: 999}, params.batch: {from: 1, to: 99}}", "search: random"),
        ("axes: {seed: [1]}\nsearch: random", "s.yaml:3.*budget"),
        ("axes: {seed: [1]}\nobjectives: [time]", "'time_ns'"),
        ("axes: {seed: [1]}\nconstraints: [sram_byte < 1]", "'sram_bytes'"),
        ("axes: {seed: [1]}\nset: {params.bach: 1}", "s.yaml:3.*'batch'"),
        (
            "axes: {seed: [1], params.batch: [1, 2]}\ntogether: [[seed, params.batch]]",
            "same number",
        ),
    ],
)
def test_a_slip_is_refused_before_anything_runs(tmp_path, text, words):
    (tmp_path / "s.yaml").write_text(f"workload: dlrm\n{text}")
    with pytest.raises(shardsim.InputError, match=f"(?s){words}"):
        shardsim.sweep(tmp_path / "s.yaml", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_command_records_a_block_that_is_too_large_and_goes_on(cli, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/my chip.yaml").write_text("extends: wormhole_n150")
    axes = {"ops.up.program.in0_block_w": [128, 4]}
    file = {"workload": "llama_decode_matmul", "hardware": "my chip.yaml", "axes": axes}
    (tmp_path / "in/s.yaml").write_text(json.dumps(file | {"name": "<b>"}))
    assert cli("sweep", "in/s.yaml", "--out", "out", "--jobs", "1")[0] == 0
    large, fitting = csv.DictReader(Path("out/results.csv").read_text("utf-8-sig").splitlines())
    assert (large["status"], fitting["status"]) == ("infeasible", "ok")
    assert "the largest that fits" in large["reason"]
    assert (fitting["dense_cores"], float(fitting["dram_gb_per_s"])) == ("64", 288)
    assert "<b>" not in Path("out/sweep.html").read_text()
    assert cli("plot", "out", "--format", "svg", "--kind", "pareto")[1].strip() == "out/pareto.svg"
    command = shlex.split(shardsim.SweepResult.load("out").commands[1])
    cli(*command[1:], "--out", "again", "--timing-only", "--no-plots")
    assert shardsim.load_result("again").cycles == int(fitting["cycles"])


def test_a_plot_of_an_unknown_column_is_refused():
    assert "'params.a'" in refusal(sweep({"params.a": [1]}).plot, "param.a")


@pytest.mark.parametrize("name", shipped("workloads/sweeps"))
def test_every_point_of_a_shipped_study_loads(name):
    study = Study(name)
    assert all(study.workload(study.grid.point(index)).ops for index in range(study.size))


def test_a_mapping_does_not_erase_a_key_beneath_it():
    result = sweep({"params.a": [100, 200], "params": [{"a": 1, "b": 5}]})
    assert column(result, "cycles") == [105, 205]


def test_a_path_inside_a_mapping_starts_from_the_sweep_file(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((32, 32), np.float32))
    workload = {"tensors": {"x": {"file": "x.npy"}}, "ops": {"y": {"op": "reshard", "input": "x"}}}
    axes = {"tensors.x": [{"file": "x.npy", "dtype": "bf16"}]}
    for keys, size_bytes in (({"axes": axes}, 2048), ({"axes": {"seed": 0}}, 4096)):
        (tmp_path / "s.yaml").write_text(json.dumps({"workload": workload} | keys))
        assert column(shardsim.sweep(tmp_path / "s.yaml", jobs=1), "dram_read_bytes") == [
            size_bytes
        ]


def test_a_later_sweep_leaves_no_plot_of_an_earlier_one(tmp_path):
    sweep(out=tmp_path)
    assert (tmp_path / "axis_params.a.png").is_file()
    sweep(out=tmp_path, constraints="cycles < 1")
    assert not list(tmp_path.glob("*.png"))
