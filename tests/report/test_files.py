"""CSV tables, the trace, plots and the energy estimate."""

import csv
import json
from collections import defaultdict
from itertools import pairwise

import pytest

import shardsim
from shardsim.report.plots import PLOTS
from support import FLIT, refusal, run_op, run_scripts, script


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    shardsim.simulate("dlrm", overrides={"params.batch": 64}, trace=True).save(folder, plots=False)
    return folder


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("part", ["ops", "cores", "links", "channels"])
def test_each_table_has_a_row_for_each_record(saved, part):
    records = shardsim.load_result(saved).report[part]
    key = "cycles" if part == "ops" else "busy_cycles"
    assert {row["name"]: int(row[key]) for row in rows(saved / f"{part}.csv")} == {
        name: record[key] for name, record in records.items()
    }


def test_a_name_is_no_formula_in_a_spreadsheet(tmp_path):
    names = ["=1+1", "+a", "-a", "@a", 'a,"b"', "größe"]
    ops = {name: {"op": "reshard", "input": "x"} for name in names}
    shardsim.simulate({"tensors": {"x": {"shape": [2]}}, "ops": ops}).save(tmp_path, plots=False)
    found = [row["name"] for row in rows(tmp_path / "ops.csv")]
    assert found == ["'=1+1", "'+a", "'-a", "'@a", 'a,"b"', "größe"]


def test_the_trace_follows_perfettos_rules(saved):
    events = defaultdict(list)
    for event in json.loads((saved / "trace.json").read_text())["traceEvents"]:
        events[event["ph"]].append(event)
    assert set(events) == {"M", "X", "C"}
    named = {(event["pid"], event.get("tid")) for event in events["M"]}
    tracks = defaultdict(list)
    for event in events["X"]:
        start_ns = round(1000 * event["ts"])
        tracks[event["pid"], event["tid"]].append((start_ns, start_ns + round(1000 * event["dur"])))
    assert set(tracks) <= named
    assert len({tid for _, tid in tracks}) == len(tracks)  # thread ids are global
    assert all(a[1] <= b[0] for track in tracks.values() for a, b in pairwise(sorted(track)))
    report = shardsim.load_result(saved).report
    last_ns = max(end for track in tracks.values() for _, end in track)
    assert last_ns == pytest.approx(report.time_ns, abs=1)
    counters = {event["name"] for event in events["C"]}
    assert set(report.channels) < counters
    assert max(report.links, key=lambda name: report.links[name].busy_cycles) in counters
    assert all(0 <= value <= 100 for event in events["C"] for value in event["args"].values())


def test_plot_draws_every_kind(cli, saved, tmp_path):
    assert cli("plot", str(saved), "--out", "plots", "--format", "svg")[0] == 0
    assert {path.name for path in (tmp_path / "plots").iterdir()} == {f"{k}.svg" for k in PLOTS}


@pytest.mark.parametrize(("suffix", "mark"), [("png", b"PNG"), ("svg", b"<svg"), ("pdf", b"%PDF")])
def test_plot_draws_one_kind_in_each_format(cli, saved, tmp_path, suffix, mark):
    cli("plot", str(saved), "--out", "plots", "--format", suffix, "--kind", "roofline")
    (path,) = (tmp_path / "plots").iterdir()
    assert (path.name, mark in path.read_bytes()[:300]) == (f"roofline.{suffix}", True)


def test_a_misspelt_plot_gets_the_nearest(saved):
    assert "'roofline'" in refusal(shardsim.load_result(saved).plot, "rofline")


def test_the_roofline_places_an_op_by_its_flops_bytes_and_time():
    square = {"shape": [64, 64], "dtype": "bf16"}
    result = run_op({"op": "matmul", "lhs": "a", "rhs": "b"}, tensors={"a": square, "b": square})
    (point,) = result.plot("roofline").axes[0].collections[0].get_offsets().tolist()
    flops = 2 * 64**3
    assert point == pytest.approx([flops / (3 * 64 * 64 * 2), flops / result.time_ns / 1000])


def test_the_timeline_says_why_a_buffer_was_empty():
    # Each DRAM read takes 100 us, which dwarfs all else in the op.
    slow = {"hardware.dram.read_latency_ns": 100_000}
    tensors = {"x": {"shape": [32, 32]}}
    result = run_op(
        {"op": "elementwise", "fn": "relu", "inputs": ["x"]}, tensors=tensors, overrides=slow
    )
    timeline = result.report.timeline
    (core,) = timeline.cores.values()
    assert sum(core["dram"]) * timeline.bin_ns > 0.95 * result.time_ns


def test_energy_is_counted_events_times_coefficients():
    read = {"read": {"channel": 0, "bytes": 1024}}
    report = run_scripts(script([0, 0], read), energy__dram_activate_pj=1000)
    cost, energy = report.hardware["energy"], report.energy_estimate
    flit_hops = sum(link.flits for link in report.links.values())
    expected = {
        "compute_uj": 0,
        "sram_uj": 1024 * cost["sram_byte_pj"] / 1e6,
        "noc_uj": flit_hops * FLIT * cost["noc_byte_hop_pj"] / 1e6,
        "dram_uj": (1024 * cost["dram_byte_pj"] + 1000) / 1e6,  # the read fills one row
        "chip_link_uj": 0,
        "static_uj": cost["static_watts"] * report.time_ns / 1000,
    }
    assert energy.model_dump() == pytest.approx(expected | {"total_uj": sum(expected.values())})


@pytest.mark.parametrize(("fidelity", "passes"), [("lofi", 1), ("hifi4", 4)])
def test_compute_energy_follows_fidelity(fidelity, passes):
    op = {"op": "matmul", "lhs": "a", "rhs": "a", "fidelity": fidelity}
    tensors, hardware = (
        {"a": {"shape": [64, 64], "dtype": "bf16"}},
        {"extends": "wormhole_n150", "energy": {"mac_pj": 2}},
    )
    energy = run_op(op, hardware, tensors=tensors).ops["y"].energy_estimate
    assert energy.compute_uj == pytest.approx(64**3 * passes * 2 / 1e6)


def test_an_overflow_is_not_plotted_as_exact():
    big = {"shape": [32, 32], "dtype": "f16", "fill": {"kind": "constant", "value": 60_000}}
    result = run_op({"op": "matmul", "lhs": "a", "rhs": "a"}, tensors={"a": big})
    assert [text.get_text() for text in result.plot("error").axes[0].texts] == ["not finite"]
