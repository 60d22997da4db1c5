"""Agreement with silicon may not get worse than `accuracy_limits.yaml` allows."""

import csv
import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import yaml

import fit
import scoring
from shardsim.config.shipped import shipped
from silicon import read_all, read_cases
from silicon.case import predict

SCRIPT = Path(__file__).parents[1] / "benchmarks/accuracy.py"
LIMITS = yaml.safe_load((Path(__file__).parent / "accuracy_limits.yaml").read_text())


@pytest.fixture(scope="module")
def scores_of(reference_data):
    cases = read_all(reference_data / "measured")

    @cache
    def scores(family, *, only_rivals=False):
        own = [case for case in cases if case.family == family and (case.rivals or not only_rivals)]
        predictions = [predict(case) for case in own]
        assert [reason for _, reason in predictions if reason] == []
        return scoring.score(own, predictions)[family]

    return scores


def test_every_family_that_counts_has_a_limit():
    counted = {name for name, each in scoring.FAMILIES.items() if "Excluded" not in each.title}
    assert set(LIMITS["mean_error"]) == counted


@pytest.mark.accuracy
@pytest.mark.parametrize("family", LIMITS["mean_error"])
def test_a_family_is_within_its_limits(scores_of, family):
    scores = scores_of(family)
    assert 100 * scoring.mean_error(scores) <= LIMITS["mean_error"][family]
    assert 100 * scoring.median_error(scores) <= LIMITS["median_error"].get(family, 100)


@pytest.mark.accuracy
def test_the_config_predicted_fastest_is_nearly_the_fastest(scores_of):
    scores = {name: scores_of(name, only_rivals=True) for name in ("dram_sharded", "multicast")}
    assert 100 * max(scoring.regrets(scores)) <= LIMITS["worst_pick"]


def run_script(source, out):
    subprocess.run([sys.executable, SCRIPT, source, "--out", out], check=True, capture_output=True)
    with out.open() as file:
        return list(csv.DictReader(file))


def test_a_table_is_predicted_without_its_measured_columns(reference_data, tmp_path):
    source = reference_data / "measured/matmul.csv"
    with source.open() as file:
        rows = {row["program"]: row for row in reversed(list(csv.DictReader(file)))}
    chosen = [rows["dram_sharded"], rows["reuse"]]
    with (tmp_path / "blank.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, chosen[0])
        table.writeheader()
        table.writerows(
            row | dict.fromkeys(("time_ns", "min_ns", "max_ns", "n"), "") for row in chosen
        )
    predictions = run_script(tmp_path / "blank.csv", tmp_path / "p.csv")
    assert list(predictions[0]) == ["id", "predicted", "skipped"]
    for row, prediction in zip(chosen, predictions, strict=True):
        assert float(prediction["predicted"]) == pytest.approx(float(row["time_ns"]), rel=0.25)


def test_a_tpu_table_is_predicted_in_each_rows_own_unit(tmp_path):
    rows = ["id,chip,M,K,N,dtype,timing,time_ns,tflops"]
    rows += [f"{timing},v6e,512,512,512,bf16,{timing},," for timing in ("device", "rate_only")]
    (tmp_path / "tpu.csv").write_text("\n".join(rows))
    time_ns, tflops = (float(predict(case)[0]) for case in read_cases(tmp_path / "tpu.csv"))
    assert tflops * 1000 * time_ns == pytest.approx(2 * 512**3)


def test_a_trace_is_replayed_without_its_timestamps(reference_data, tmp_path):
    folder = reference_data / "measured/noc_traces"
    case = read_cases(folder)[0]
    events = json.loads((folder / f"{case.id}.json").read_text())
    untimed = [
        {k: v for k, v in e.items() if k not in ("timestamp", "kernel_start_delta")} for e in events
    ]
    (tmp_path / "one.json").write_text(json.dumps(untimed))
    (row,) = run_script(tmp_path, tmp_path / "p.csv")
    assert (row["id"], float(row["predicted"])) == ("one", predict(case)[0])


def test_fitting_recovers_a_constant_from_made_up_measurements(tmp_path):
    # On the made-up card, 256 small writes take 256 x 30 cycles, and the trip a little more.
    cycles = 256 * 30 + 170
    rows = [
        "id,chip,pattern,direction,mechanism,noc,issuer_rect,target_rect,includes_self,n_issuers,"
        "txns,txn_bytes,cycles"
    ]
    for x in range(1, 8):
        rows.append(
            f"r{x},wormhole,one_to_one,write,unicast,0,0:0:1:1,{x}:0:1:1,0,1,256,64,{cycles}"
        )
    (tmp_path / "noc.csv").write_text("\n".join(rows))
    card = tmp_path / "card.yaml"
    card.write_text(
        "extends: wormhole_n150\ndense_cores:\n  issue_cycles:\n    l1_write: 22  # fitted\n"
    )
    command = [
        sys.executable,
        fit.__file__,
        card,
        "--chip",
        "wormhole",
        "--data",
        tmp_path,
        "--write",
    ]
    subprocess.run(command, check=True, capture_output=True)
    assert float(card.read_text().split()[-3]) == pytest.approx(30, rel=0.03)


def test_only_whole_lines_of_presets_are_marked_as_fitted():
    for path in shipped("hw_configs").values():
        lines = fit.fitted_lines(path)
        assert len(set(lines.values())) == len(lines) == path.read_text().count("# fitted")
