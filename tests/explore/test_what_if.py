"""`explain` and `compare`."""

import json
import re
import shlex

import pytest

import shardsim
from shardsim.report.units import duration
from support import PLAIN, script

MATMUL = {
    "hardware": "wormhole_n150",
    "tensors": {
        "x": {"shape": [256, 1024], "dtype": "bf16", "memory": {"buffer": "l1"}},
        "w": {"shape": [1024, 256], "dtype": "bfp8"},
    },
    "ops": {
        "it's layer.0": {
            "op": "matmul",
            "lhs": "x",
            "rhs": "w",
            "fidelity": "hifi4",
            "program": {"kind": "mcast_2d", "grid": [2, 2], "in0_block_w": 1},
        }
    },
}


def transfer(step):
    return {"hardware": PLAIN, "ops": {"y": {"op": "transfer", "scripts": [script([0, 0], step)]}}}


def explained(cli, tmp_path, workload):
    (tmp_path / "w.yaml").write_text(json.dumps(workload))
    status, out, _ = cli("explain", "w.yaml")
    assert status == 0
    return out


def test_explain_ranks_the_limiting_resource_first(cli, tmp_path):
    out = explained(
        cli, tmp_path, transfer({"write": {"cores": [3, 3], "bytes": 8192, "count": 64}})
    )
    (first, gain), *others = re.findall(r"(?m)^ +([a-zA-Z ]+?) +[\d.]+ \ws +([+-]?[\d.]+)%", out)
    assert (first, float(gain)) == ("NoC bandwidth", pytest.approx(-50, abs=1))
    assert all(abs(float(gain)) < 1 for _, gain in others)


def test_each_line_of_advice_gives_the_time_that_it_promises(cli, tmp_path):
    out = explained(cli, tmp_path, MATMUL)
    advice = re.findall(r"(?m)^.*: ([\d.]+ \ws) \(-.*\n(--set .*)$", out)
    assert re.search(r"hifi2 fidelity: .*relative error [\d.]+ -> [\d.]+", out)
    assert any("in0_block_w" in flags for _, flags in advice)
    for promised, flags in advice:
        cli("run", "w.yaml", "--out", "out", "--no-plots", "--timing-only", *shlex.split(flags))
        assert duration(shardsim.load_result("out").time_ns) == promised


def test_explain_offers_a_k_step_wider_than_the_shards(cli, tmp_path):
    shards = {"buffer": "l1", "layout": "width_sharded", "shards": 64}
    tensors = {
        "x": {"shape": [32, 2048], "dtype": "bf16", "memory": shards},
        "w": {"shape": [2048, 1536], "dtype": "bfp4"},
    }
    op = {"op": "matmul", "lhs": "x", "rhs": "w", "program": "dram_sharded"}
    out = explained(cli, tmp_path, MATMUL | {"tensors": tensors, "ops": {"y": op}})
    assert re.search(r"K steps of 8 tiles: .*\(-[3-9]\d", out)
    assert re.search(r"lhs moved to 8 shards: .*\n.*lhs_memory", out)


def test_compare_shows_only_what_differs(cli):
    for folder, delay in (("a", 1000), ("b", 3000)):
        changes = {"hardware.dram.banks": delay // 250}
        shardsim.simulate(transfer({"delay": delay}), overrides=changes).save(folder, plots=False)
    out = cli("compare", "a", "b/report.json")[1]
    assert re.search(r"hardware.dram.banks +4 +12", out)
    assert re.search(r"y +time +1 us +3 us +\+200", out)
    assert "flit_bytes" not in out
    assert "The settings are the same" in cli("compare", "a", "a")[1]
