"""What earlier releases stored still opens whole. The files in `stored/` are never regenerated."""

import json
from pathlib import Path

import pytest

import shardsim
from shardsim.report.plots import PLOTS
from shardsim.report.tables import flattened

FOLDERS = sorted((Path(__file__).parent / "stored").iterdir())
POOLED_THEN_MULTIPLIED = 3 * 32 * 2  # bags of three rows of ones, times a 32 x 32 matrix of twos

pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def test_a_stored_result_loses_nothing(folder, tmp_path):
    result = shardsim.load_result(folder)
    stored = dict(flattened(json.loads((folder / "report.json").read_text())))
    loaded = dict(flattened(result.report.model_dump(mode="json")))
    assert {key: loaded[key] for key in stored} == stored
    assert (result.outputs["y"] == POOLED_THEN_MULTIPLIED).all()
    result.save(tmp_path)
    assert (tmp_path / "report.html").read_text().count("<img") == len(PLOTS)


def test_a_stored_workload_and_chip_still_run(folder):
    assert (
        shardsim.simulate(folder / "workload.yaml").outputs["y"] == POOLED_THEN_MULTIPLIED
    ).all()


def test_a_stored_sweep_opens_whole_and_its_file_still_runs(folder):
    stored = shardsim.SweepResult.load(folder / "sweep.json")
    assert stored.rows == json.loads((folder / "sweep.json").read_text())["rows"]
    assert len(stored.plot("params.batch").axes[0].lines) == 1
    again = shardsim.sweep(folder / "sweep.yaml", jobs=1)
    assert all(old.keys() <= new.keys() for old, new in zip(stored.rows, again.rows, strict=True))
