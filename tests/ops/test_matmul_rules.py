"""TT-NN's rules: a config that breaks one runs with a warning, and no default breaks any."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsim
from shardsim.planning.graph import warnings_of
from shardsim.planning.passes import prepare


def l1(layout, **keys):
    return {"buffer": "l1", "layout": f"{layout}_sharded"} | keys


def dram(layout):
    return {"buffer": "dram", "layout": f"{layout}_sharded"}


def workload(a=(256, 256), b=(256, 256), lhs=None, rhs=None, bias=None, op=None, **program):
    tensors = {
        "a": {"shape": a, "dtype": "bf16", "memory": lhs},
        "b": {"shape": b, "dtype": "bf16", "memory": rhs},
    }
    keys = {"op": "matmul", "lhs": "a", "rhs": "b", "program": program} | (op or {})
    if bias:
        tensors["c"], keys["bias"] = {"shape": [b[-1]], "dtype": "bf16", "memory": bias}, "c"
    return {"hardware": "wormhole_n150", "tensors": tensors, "ops": {"y": keys}}


WIDE, TALL = {"kind": "mcast_1d", "mcast_in0": True}, {"kind": "mcast_1d", "mcast_in0": False}
GRID, TURNED = {"kind": "mcast_2d"}, {"kind": "mcast_2d", "transpose_mcast": True}
BATCHES = {"a": (4, 64, 64), "b": (4, 64, 64)}
REUSE = BATCHES | {"kind": "reuse"}
ONE_LHS = {"a": (64, 64), "b": (4, 64, 64)}
ONE_COLUMN = l1("height", grid=[1, 8])

# Each case has words of the warning, keys that break the rule, and changes that mend that.
CASES = [
    ("only rhs can be sharded in DRAM", GRID | {"lhs": dram("width")}, {"lhs": None}),
    ("over all batch axes or none", {"a": (2, 1, 8, 8), "b": (2, 3, 8, 8)}, {"a": (2, 3, 8, 8)}),
    ("needs the 1D program with mcast_in0 off", ONE_LHS | GRID, TALL),
    ("takes no activation", ONE_LHS | {"fused_activation": "relu"}, {"fused_activation": None}),
    (
        "cannot have its batches fused",
        {"a": (4, 256, 64), "op": {"indexing_maps": "bkm,kn->bmn"}, "fuse_batch": True},
        {"fuse_batch": False},
    ),
    (
        "out_block_w to equal per_core_n",
        GRID | {"grid": [2, 2], "op": {"memory": l1("block")}, "out_block_h": 2, "out_block_w": 2},
        {"out_block_h": 1},
    ),
    (
        "within the program's grid",
        WIDE | {"grid": [2, 4], "op": {"memory": l1("width", grid=[8, 1])}},
        {"op": {"memory": l1("width", grid=[2, 4])}},
    ),
    (
        "needs row-major shards",
        TALL | {"lhs": l1("height", orientation="column_major")},
        {"lhs": l1("height")},
    ),
    ("per_core_m to be M", WIDE | {"lhs": l1("width"), "per_core_m": 9}, {"per_core_m": 8}),
    ("sharded only by width, as", WIDE | {"rhs": l1("height")}, {"rhs": l1("width")}),
    ("a bias must be sharded", WIDE | {"rhs": l1("width"), "bias": "l1"}, {"bias": l1("width")}),
    ("rhs must be interleaved", TALL | {"rhs": dram("width")}, {"rhs": None}),
    (
        "per_core_n to be N",
        TALL | {"op": {"memory": l1("height")}, "per_core_n": 9},
        {"per_core_n": 8},
    ),
    ("wholly past N", TALL | {"per_core_n": 12, "out_block_w": 4}, {"per_core_n": 8}),
    ("as one block", TALL | {"per_core_m": 12, "out_block_h": 4}, {"per_core_m": 8}),
    ("may not be above M", GRID | {"per_core_m": 9}, {"per_core_m": 8}),
    (
        "takes no height-sharded lhs",
        TURNED | {"lhs": l1("height", grid=[8, 1])},
        {"lhs": l1("block")},
    ),
    ("in0_block_w to be K", GRID | {"lhs": ONE_COLUMN, "in0_block_w": 4}, {"in0_block_w": 8}),
    (
        "column-major with transpose_mcast",
        TURNED | {"lhs": l1("block", grid=[1, 1], orientation="row_major")},
        {"lhs": l1("block", grid=[1, 1], orientation="column_major")},
    ),
    ("takes no sharded rhs", TURNED | {"rhs": dram("width")}, {"rhs": None}),
    ("only by width or height", GRID | {"rhs": l1("block")}, {"rhs": None}),
    ("in DRAM in whole matrices", GRID | {"rhs": l1("height")}, {"rhs": None}),
    ("no block-sharded lhs", GRID | {"lhs": l1("block"), "rhs": l1("width")}, {"rhs": None}),
    ("on one row of cores", GRID | {"rhs": l1("width", grid=[4, 2])}, {"rhs": l1("width")}),
    ("an rhs for each batch", REUSE | {"b": (64, 64)}, GRID),
    ("reuse needs per_core_n", REUSE | {"per_core_n": 1}, {"per_core_n": 2}),
    ("fuses no activation", REUSE | {"fused_activation": "relu"}, {"fused_activation": None}),
    (
        "in reuse, a sharded lhs",
        REUSE | {"lhs": l1("height"), "in0_block_w": 1},
        {"in0_block_w": 2},
    ),
    (
        "the layout of a sharded lhs",
        REUSE | {"lhs": l1("height"), "op": {"memory": l1("block", grid=[1, 8])}},
        {"op": {"memory": l1("height")}},
    ),
    ("one core's own batches", REUSE | {"rhs": l1("width")}, {"rhs": l1("height", shards=4)}),
    ("2x2 cores or more", {"kind": "minimal", "grid": [8, 1]}, {"grid": [2, 2]}),
    ("transposes nothing", {"kind": "minimal", "op": {"indexing_maps": "mk,nk->mn"}}, GRID),
]


@pytest.mark.parametrize(("words", "broken", "mended"), CASES, ids=[case[0] for case in CASES])
def test_a_config_that_breaks_a_rule_runs_with_a_warning(words, broken, mended):
    (warning,) = shardsim.simulate(workload(**broken), timing_only=True).report.warnings
    assert "TT-NN would refuse this" in warning
    assert words in warning
    assert warnings_of(prepare(workload(**broken | mended))) == []


def test_the_warning_gives_its_line_once_for_all_rounds_and_only_for_ttnn(tmp_path):
    (tmp_path / "w.yaml").write_text(
        "hardware: wormhole_n150\n"
        "tensors: {x: {shape: [64, 64]}, w: {shape: [64, 64]}}\n"
        "ops:\n"
        "  layers:\n"
        "    op: repeat\n"
        "    times: 3\n"
        "    ops:\n"
        "      y: {op: matmul, lhs: x, rhs: w, program: {kind: mcast_2d, per_core_m: 3}}\n"
    )
    (warning,) = warnings_of(prepare(tmp_path / "w.yaml"))
    assert "w.yaml:8" in warning
    assert warning.endswith("per_core_m may not be above M in tiles; use 2")
    assert warnings_of(prepare(tmp_path / "w.yaml", None, {"hardware.software": "generic"})) == []
    assert warnings_of(prepare(tmp_path / "w.yaml", "reference")) == []


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            {"a": (4096, 4096), "b": (4096, 4096), "op": {"memory": l1("block")}},
            {"kind": "mcast_2d", "per_core_m": 16, "per_core_n": 16},
        ),
        ({"a": (8192, 256), "b": (256, 384), "rhs": dram("width")}, {"kind": "mcast_2d"}),
        (ONE_LHS, TALL),
        (BATCHES, {"kind": "mcast_2d", "fuse_batch": False}),
        ({"a": (4, 64, 256)}, {"fuse_batch": False}),
        (BATCHES | {"grid": [8, 8]}, {"kind": "reuse", "per_core_m": 2, "in0_block_w": 1}),
        ({"a": (4, 64, 256), "grid": [4, 4]}, GRID | {"fuse_batch": True, "in0_block_w": 4}),
        ({"a": (32, 1024), "b": (1024, 256), "grid": [4, 2]}, WIDE | {"in0_block_w": 4}),
    ],
)
def test_the_default_is_ttnns_or_else_the_next_that_it_would_run(keys, expected):
    graph = prepare(workload(**keys))
    program = graph.nodes[0].settings["program"]
    assert expected.items() <= program.items()
    assert warnings_of(graph) == []


@given(st.data())
def test_no_default_breaks_a_rule(data):
    m, k, n = (data.draw(st.sampled_from([32, 7, 100, 256, 1000, 2048])) for _ in range(3))
    a, b = data.draw(st.sampled_from([((), ()), ((3,), ()), ((), (3,)), ((2, 3), (2, 3))]))
    homes = [None, "l1"] if a or b else [None, "l1", l1("height"), l1("width"), l1("block")]
    home = data.draw(st.sampled_from(homes if m * max(k, n) < 2**20 else [None]))
    keys = data.draw(st.sampled_from([{"lhs": home}, {"op": {"memory": home}}]))
    keys |= data.draw(st.sampled_from([{}, {"grid": [8, 8]}]))
    assert warnings_of(prepare(workload((*a, m, k), (*b, k, n), **keys))) == []


def test_a_rule_that_no_blocking_mends_leaves_the_blocking_as_it_was():
    keys = GRID | {"a": (512, 2048), "b": (2048, 512), "per_core_m": 2, "per_core_n": 2}
    legal, broken = (prepare(workload(**keys, lhs=lhs)) for lhs in (None, dram("width")))
    assert warnings_of(broken)
    assert not warnings_of(legal)
    assert broken.nodes[-1].plan.program == legal.nodes[-1].plan.program
