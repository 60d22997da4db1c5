import io
import json
import sys

import numpy as np
import pytest

import shardsim
from shardsim.cli import progress
from shardsim.config.shipped import shipped
from shardsim.results import run

DATA_FILES = ["channels.csv", "cores.csv", "links.csv", "ops.csv", "report.json"]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_run_writes_a_report_outputs_and_a_plot(cli, tmp_path):
    status, out, _ = cli("run", "csr_lookup", "--set", "ops.lookup.measured_ns=2 us")
    folder = tmp_path / "reports/csr_lookup"
    assert status == 0
    assert set(files(folder)) == {*DATA_FILES, "outputs.npz", "report.html", "utilization.png"}
    report = json.loads((folder / "report.json").read_text())
    assert report["ops"]["lookup"]["bottleneck"] in out
    assert "2 us" in out
    assert np.load(folder / "outputs.npz")["lookup"].shape == (4, 128)
    assert files(folder)["utilization.png"].startswith(b"\x89PNG")


def test_a_later_run_leaves_nothing_stale_and_plot_draws_from_the_report(cli, tmp_path):
    cli("run", "csr_lookup", "--out", "out", "--trace")
    assert "trace.json" in files(tmp_path / "out")
    cli("run", "csr_lookup", "--out", "out", "--timing-only", "--no-plots", "--hw", "tpu_v6e")
    assert sorted(files(tmp_path / "out")) == DATA_FILES
    assert "assumed" in shardsim.load_result("out").report.notes[0]
    assert cli("plot", "out")[0] == 0
    assert (tmp_path / "out/utilization.png").is_file()


def test_a_failed_run_leaves_earlier_results_whole(cli, tmp_path, monkeypatch):
    cli("run", "csr_lookup", "--out", "out")
    before = files(tmp_path / "out")
    assert cli("run", "csr_lookup", "--out", "out", "--set", "ops.lookup.input_size=3")[0] == 2

    def full_disk(report, file):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(run, "_write_report", full_disk)
    status, _, err = cli("run", "csr_lookup", "--out", "out", "--set", "seed=1")
    assert (status, "No space left" in err) == (1, True)
    assert files(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "missing.yaml"], "no file or shipped workload"),
        (["check", "dlrn"], "did you mean 'dlrm'"),
        (["run", "csr_lookup", "--hw", "wormhole_n150"], "no sparse cores"),
        (["run", "csr_lookup", "--set", "seed"], "not KEY=VALUE"),
        (["run", "csr_lookup", "--out", "file/out"], "is not a folder"),
        (["plot", "file"], "not a whole Shardsim report"),
        (["plot", "missing"], "cannot read"),
    ],
)
def test_a_users_mistake_exits_with_2_and_a_fix(cli, tmp_path, arguments, words):
    (tmp_path / "file").write_text("[]")
    status, _, err = cli(*arguments)
    assert (status, words in err, "fix: " in err) == (2, True, True)
    assert list(files(tmp_path)) == ["file"]


def test_names_stay_text(cli, tmp_path):
    name = r"[/bold] ../$\frac$ file"
    workload = {
        "name": "../" + name,
        "tensors": {"x": {"shape": [2]}},
        "ops": {name: {"op": "reshard", "input": "x"}},
    }
    (tmp_path / "w.yaml").write_text(json.dumps(workload))
    status, out, _ = cli("run", "w.yaml")
    assert (status, name in out) == (0, True)
    (folder,) = (tmp_path / "reports").iterdir()
    assert list(shardsim.load_result(folder).outputs) == [name]


def test_list_names_everything_shipped(cli):
    out = cli("list")[1]
    assert all(
        name in out
        for name in (*shipped("hw_configs"), *shipped("workloads"), *shipped("workloads/sweeps"))
    )


@pytest.mark.parametrize("name", shipped("workloads"))
def test_every_shipped_workload_checks(cli, name):
    small = ["--set", "params.batch=256"] if "mlperf" in name else []
    status, out, _ = cli("check", name, *small)
    assert (status, f"{name} is valid" in out) == (0, True)


def test_a_long_run_shows_progress(cli, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_INTERVAL_S", 0.001)
    assert (
        "Simulating stream: cycle"
        in cli("run", "dram_stream", "--no-plots", "--set", "params.page=256")[2]
    )


def test_a_saved_result_opens_whole(tmp_path):
    result = shardsim.simulate("dlrm", overrides={"params.batch": 64})
    assert not list(tmp_path.iterdir())
    result.save(tmp_path)
    loaded = shardsim.load_result(tmp_path)
    assert loaded.report == result.report
    assert loaded.ops["top"]["cycles"] == result.ops["top"].cycles
    np.testing.assert_array_equal(loaded.outputs["click"], result.outputs["click"], strict=True)
    assert loaded.outputs["click"].dtype == np.float32
    assert [axes.get_ylabel() for axes in loaded.plot().axes][1:] == [
        "Cores busy",
        "Links busy",
        "DRAM bus busy",
    ]


def test_a_report_from_a_later_version_is_refused(tmp_path):
    (tmp_path / "report.json").write_text('{"format_version": 99}')
    with pytest.raises(shardsim.InputError, match="upgrade"):
        shardsim.load_result(tmp_path)


def test_every_public_name_exists():
    assert all(getattr(shardsim, name).__name__ == name for name in shardsim.__all__)


def test_a_name_of_many_wide_letters_still_gets_a_folder(cli, tmp_path):
    status, _, _ = cli("run", "csr_lookup", "--set", f"name={'模' * 100}", "--no-plots")
    (folder,) = (tmp_path / "reports").iterdir()
    assert (status, set(folder.name)) == (0, {"模"})


def test_a_name_that_the_terminal_cannot_show_is_escaped(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert cli("check", "csr_lookup", "--set", "name=模")[0] == 0
    sys.stdout.flush()
    assert rb"\u6a21 is valid" in sys.stdout.buffer.getvalue()
