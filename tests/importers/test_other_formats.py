import csv
import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import shardsim
from support import imported, refusal

TOPOLOGY = "Layer, M, N, K,\nQKT, 64, 32, 1024,\nQKT, 2, 3, 4,\n"


def event(timestamp, type, **keys):
    return {"proc": "BRISC", "sx": 1, "sy": 1, "timestamp": timestamp, "type": type} | keys


def test_a_trace_keeps_software_gaps_and_drops_barrier_waits(tmp_path):
    corners = {"mcast_start_x": 6, "mcast_start_y": 2, "mcast_end_x": 2, "mcast_end_y": 1}
    events = [
        {"proc": "BRISC", "zone": "BRISC-KERNEL", "sx": 1, "sy": 1, "timestamp": 1000},
        event(1100, "READ", noc="NOC_1", dx=0, dy=1, num_bytes=2048),
        event(1200, "READ_BARRIER_START"),
        {"proc": "", "zone": "flush"},
        event(1900, "READ_BARRIER_END"),
        event(1950, "WRITE_SET_STATE", dx=2, dy=3, num_bytes=64),
        event(1960, "WRITE_WITH_STATE"),
        event(1982, "SEMAPHORE_WAIT"),
        event(2482, "WRITE_MULTICAST", num_bytes=512, **corners),
    ]
    workload, tallies = imported(tmp_path, json.dumps(events))
    (script,) = workload["ops"]["traffic"]["scripts"]
    assert (script["cores"], script["noc"]) == ([0, 0], 1)
    assert script["steps"] == [
        {"delay": 100},
        {"read": {"channel": 1, "pattern": "same", "bytes": 2048}},
        {"delay": 100 - 23},  # less the preset's cost of issuing it
        "barrier",
        {"delay": 60},
        {"write": {"cores": [1, 2], "bytes": 64}},
        {"delay": 500},
        {"multicast": {"cores": [[1, 0], [4, 1]], "bytes": 512}},
    ]
    assert tallies["SEMAPHORE_WAIT", "its recorded delay"].share == 500 / 1382
    op = shardsim.simulate(tmp_path / "w.yaml").ops["traffic"]
    assert (op.dram_read_bytes, op.noc_bytes, op.measured_ns) == (2048, 2048 + 64 + 512, 1462)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps([event(1, "READ")])[:-1], "given:1: not valid JSON"),
        (json.dumps([event(1, "READ", dx="west")]), "0.dx"),
        (json.dumps([event(1, "READ", sx=0)]), "no core at node [0, 1]"),
        (TOPOLOGY.replace("32", "x"), "given:2: n"),
        (TOPOLOGY.replace("32", "0"), "not a size"),
        (TOPOLOGY.replace("K,\n", "K, M\n"), "duplicate column"),
        ("Layer name, IFMAP Height, IFMAP Width,\nconv, 3, 3,", "given:2: filter h"),
        ("ops:\n  y: {}", "use it as it is"),
        ("Dear reader,", "not one that Shardsim knows"),
        ("", "not one that Shardsim knows"),
        ("Build started\n42\nBuild done", "not one that Shardsim knows"),
        ("3 -1\n4 5", "cannot be negative"),
        (TOPOLOGY.replace("1024", "1,024,5"), "given:2: this row has more cells"),
        (TOPOLOGY.replace("QKT, 64", '"QKT, 64'), "given:2: a quote in this row"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, words):
    assert words in refusal(imported, tmp_path, text)


def test_real_traces_replay_close_to_their_measured_time(tmp_path, reference_data):
    misses = []
    for file in sorted((reference_data / "measured/noc_traces").glob("*.json"))[::4]:
        imported(tmp_path, file)
        op = shardsim.simulate(tmp_path / "w.yaml").ops["traffic"]
        assert op.noc_bytes == sum(e.get("num_bytes", 0) for e in json.loads(file.read_text()))
        misses.append(abs(op.time_ns / op.measured_ns - 1))
    assert np.mean(misses) < 0.1


@pytest.mark.parametrize(
    "text",
    [
        TOPOLOGY,
        "My layers\r\n\r\n" + TOPOLOGY.replace(",", ";").replace("\n", "\r\n"),
        'layer,k,m,n\n# attention\nQKT,"1,024",6.4e1,32\nQKT,4,2,3',
    ],
)
def test_a_topology_has_its_columns_in_any_order(tmp_path, text):
    imported(tmp_path, text)
    outputs = shardsim.simulate(tmp_path / "w.yaml").report
    assert {name: op.flops for name, op in outputs.ops.items()} == {"QKT": 2**22, "QKT_2": 48}
    assert outputs.tensors["QKT"].shape == [64, 32]


def test_a_layers_name_stays_text(tmp_path):
    names = ["no", "1e6", "a: [b", "../../x", "né"]
    with (tmp_path / "t.csv").open("w") as file:
        csv.writer(file).writerows([["Layer", "M", "N", "K"], *([n, 1, 1, 1] for n in names)])
    imported(tmp_path, tmp_path / "t.csv")
    assert list(shardsim.load_workload(tmp_path / "w.yaml").ops) == names


def test_data_becomes_a_workload_that_moves_with_it(cli, tmp_path):
    (tmp_path / "é a/data").mkdir(parents=True)
    (tmp_path / "é a/data/ids.csv").write_text("user ids\n1,2,9\n4,,\n")
    save_file({"fc.weight": np.ones((8, 4), np.float32), "fc.bias": np.ones(8)}, "é a/data/m.bin")
    assert cli("import", "é a/data/ids.csv", "--out", "é a/ids.yaml")[0] == 0
    assert "left out" in cli("import", "é a/data/m.bin", "--out", "é a/m.yaml")[1]
    (tmp_path / "é a").rename("moved")
    assert shardsim.simulate("moved/ids.yaml").outputs["ids_out"].shape == (2, 128)
    assert shardsim.simulate("moved/m.yaml").outputs["fc.weight_out"].shape == (32, 8)


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--out", "t.csv"], "cannot be written over"), (["--out", "w", "--device", "0"], "--device")],
)
def test_import_refuses_flags_that_would_lose_or_do_nothing(cli, tmp_path, flags, words):
    (tmp_path / "t.csv").write_text(TOPOLOGY)
    status, _, errors = cli("import", "t.csv", *flags)
    assert (status, words in errors) == (2, True)
    assert (tmp_path / "t.csv").read_text() == TOPOLOGY


def test_a_trace_lists_what_leaves_the_chip(tmp_path):
    read = {"dx": 0, "dy": 1, "num_bytes": 64}
    events = [
        event(0, "READ", **read),
        event(100, "WRITE", dst_device_id=1, **read),
        event(300, "READ", noc="NOC_1", **read),
        event(50, "WRITE", proc="ERISC", sx=9, sy=0, **read),
    ]
    workload, tallies = imported(tmp_path, json.dumps(events))
    assert "another chip" in tallies["WRITE", "its recorded delay"].obstacle
    assert "Ethernet" in tallies["WRITE", "left out"].obstacle
    assert workload["ops"]["traffic"]["measured_ns"] == 300 - 20
    assert any("both NoCs" in note for note in workload["notes"])


def test_a_topology_from_pandas_keeps_its_names(tmp_path):
    workload, _ = imported(tmp_path, ",Layer,M,N,K\n0,up,1,2,3\n1,#2 down,1,2,3\n")
    assert list(workload["ops"]) == ["up", "#2 down"]


def test_an_array_that_cannot_be_read_does_not_stop_the_others(tmp_path):
    np.savez(tmp_path / "d.npz", ids=[[1, 2]], names=np.array([{}]), lengths=[2])
    workload, tallies = imported(tmp_path, tmp_path / "d.npz")
    assert list(workload["ops"]) == ["ids_out"]
    assert sum(tally.count for tally in tallies.values()) == 3


def test_a_workload_that_an_import_replaces_is_kept(tmp_path):
    (tmp_path / "w.yaml").write_text("# my edits")
    for _ in range(2):
        imported(tmp_path, TOPOLOGY)
    assert (tmp_path / "w.yaml.bak").read_text() == "# my edits"
