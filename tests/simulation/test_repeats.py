"""A repeat must mean the same as its rounds written out."""

import json

import jsonschema
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import shardsim
from shardsim.schema import json_schema
from support import refusal, small_integers

LAYERS = """\
params: {n: 3}
tensors:
  x: {shape: [8, 8]}
  b: {shape: [8, 8]}
ops:
  layers:
    op: repeat
    times: n
    index: i
    carry: {x: sum}
    tensors:
      w: {shape: [8, 8]}
    ops:
      up: {op: matmul, lhs: x, rhs: w}
      sum: {op: elementwise, fn: add, inputs: [up, b]}
  last: {op: elementwise, fn: relu, inputs: [layers]}
"""


def layers(**keys):
    workload = yaml.safe_load(LAYERS)
    workload["ops"]["layers"] |= keys
    return workload


def dtypes(workload, **overrides):
    ops = shardsim.simulate(workload, overrides=overrides, timing_only=True).ops
    return [op.settings["dtype"] for op in ops.values() if op.repeat == "layers.up"]


def test_rounds_have_their_own_weights_and_share_the_rest():
    names = "x", "b", "layers.0.w", "layers.1.w", "layers.2.w"
    given = {name: small_integers(seed, 8, 8) for seed, name in enumerate(names)}
    result, x = shardsim.simulate(layers(), tensors=given), given["x"]
    for number in range(3):
        x = x @ given[f"layers.{number}.w"] + given["b"]
        np.testing.assert_array_equal(result.outputs[f"layers.{number}.sum"], x)
    np.testing.assert_array_equal(result.outputs["last"], np.maximum(x, 0))


def test_generated_weights_differ_between_rounds():
    workload = layers(carry={}, ops={"copy": {"op": "reshard", "input": "w"}})
    del workload["ops"]["last"]
    outputs = shardsim.simulate(workload).outputs
    assert not np.array_equal(outputs["layers.0.copy"], outputs["layers.1.copy"])


@settings(max_examples=10)
@given(st.integers(1, 4), st.booleans(), st.sampled_from([1, 2]))
def test_a_repeat_equals_its_rounds_written_out(times, shares_weights, chips):
    repeated, flat = layers(times=times), layers() | {"ops": {}}
    if shares_weights:
        repeated["tensors"] |= repeated["ops"]["layers"].pop("tensors")
    x = "x"
    for number in range(times):
        w, up, total = (f"layers.{number}.{name}" for name in ("w", "up", "sum"))
        w = "w" if shares_weights else w
        flat["tensors"][w] = {"shape": [8, 8]}
        flat["ops"][up] = {"op": "matmul", "lhs": x, "rhs": w}
        flat["ops"][x := total] = {"op": "elementwise", "fn": "add", "inputs": [up, "b"]}
    flat["ops"]["last"] = {"op": "elementwise", "fn": "relu", "inputs": [x]}
    a, b = (shardsim.simulate(w, overrides={"hardware.chips": chips}) for w in (repeated, flat))
    assert (a.cycles, a.report.workload) == (b.cycles, b.report.workload)
    np.testing.assert_array_equal(a.outputs["last"], b.outputs["last"])


def test_training_steps_change_one_table():
    step = {
        "bag": {"op": "embedding_bag", "table": "table", "ids": "ids"},
        "update": {
            "op": "embedding_update",
            "lookup": "bag",
            "grad": "bag",
            "optimizer": {"kind": "sgd", "learning_rate": 0.5},
        },
    }
    data = {"table": np.full((4, 8), 64, np.float32), "ids": np.array([[1], [3]], np.int32)}
    workload = {"ops": {"steps": {"op": "repeat", "times": 5, "ops": step}}}
    table = shardsim.simulate(workload, tensors=data).outputs["steps.4.update"]
    # A row's gradient is the row itself, so each step halves the rows that it looks up.
    assert table[:, 0].tolist() == [64, 2, 64, 2]


def test_the_index_fills_a_cache_row_by_row():
    block = {
        "op": "repeat",
        "times": 3,
        "index": "t",
        "carry": {"cache": "write"},
        "ops": {
            "row": {"op": "slice", "input": "rows", "start": ["2 - t"], "stop": ["3 - t"]},
            "write": {"op": "write_slice", "input": "row", "into": "cache", "start": ["t"]},
        },
    }
    data = {"rows": small_integers(0, 3, 4), "cache": np.zeros((4, 4), np.float32)}
    workload = {"ops": {"steps": block, "read": {"op": "reshard", "input": "steps.cache"}}}
    read = shardsim.simulate(workload, tensors=data).outputs["read"]
    np.testing.assert_array_equal(read, [*data["rows"][::-1], [0] * 4])


def test_a_tensor_can_be_like_what_is_carried():
    result = shardsim.simulate(layers(tensors={"w": {"like": "x"}}))
    assert result.report.tensors["layers.2.w"].shape == [8, 8]


@pytest.mark.parametrize(
    ("pattern", "stems"), [("{i}", "0 1 2"), ("{i + 1}", "1 2 3"), ("{i:02d}", "00 01 02")]
)
def test_each_round_reads_its_own_file(tmp_path, pattern, stems):
    for number, stem in enumerate(stems.split()):
        np.save(tmp_path / f"w{stem}.npy", (number + 2) * np.eye(8, dtype=np.float32))
    from_file = f"w: {{file: 'w{pattern}.npy'}}"
    (tmp_path / "w.yaml").write_text(LAYERS.replace("w: {shape: [8, 8]}", from_file))
    data = {"x": np.ones((8, 8), np.float32), "b": np.zeros((8, 8), np.float32)}
    assert (shardsim.simulate(tmp_path / "w.yaml", tensors=data).outputs["last"] == 24).all()


def test_repeats_nest():
    double = {"twice": {"op": "elementwise", "fn": "add", "inputs": ["x", "x"]}}
    inner = {"op": "repeat", "times": "a + 1", "carry": {"x": "twice"}, "ops": double}
    outer = {"op": "repeat", "times": 3, "index": "a", "carry": {"x": "in"}, "ops": {"in": inner}}
    result = shardsim.simulate({"ops": {"out": outer}}, tensors={"x": np.ones(2, np.float32)})
    assert result.outputs["out.2.in.2.twice"].tolist() == [2 ** (1 + 2 + 3)] * 2
    assert result.report.repeats["out.in.twice"].rounds == 6


@pytest.mark.parametrize(("name", "rounds"), [("r", 3), ("r.x", 3), ("r.1.x", 2), ("r.0.twice", 1)])
def test_a_result_is_that_of_the_last_round_unless_another_is_named(name, rounds):
    double = {"twice": {"op": "elementwise", "fn": "add", "inputs": ["x", "x"]}}
    block = {"op": "repeat", "times": 3, "carry": {"x": "twice"}, "ops": double}
    workload = {"ops": {"r": block, "y": {"op": "reshard", "input": name}}}
    outputs = shardsim.simulate(workload, tensors={"x": np.ones(1, np.float32)}).outputs
    assert outputs["y"].tolist() == [2**rounds]


def test_after_a_repeat_means_after_all_its_rounds():
    workload = layers()
    workload["tensors"] |= {"t": {"shape": [64, 8]}, "ids": {"shape": [4, 2]}}
    bag = {"op": "embedding_bag", "table": "t", "ids": "ids"}
    workload["ops"]["bag"] = bag | {"after": "layers"}
    ops = shardsim.simulate(workload).ops
    assert ops["bag"].start_cycle > ops["layers.2.sum"].start_cycle + ops["layers.2.sum"].cycles


def test_keys_are_set_for_all_rounds_or_for_one():
    every, second = "ops.layers.up.dtype", "ops.layers.1.up.dtype"
    assert dtypes(layers(), **{every: "bf16"}) == ["bf16"] * 3
    for overrides in {every: "f32", second: "f16"}, {second: "f16", every: "f32"}:
        assert dtypes(layers(), **overrides) == ["f32", "f16", "f32"]
    assert dtypes(layers(rounds={-1: {"ops.up.dtype": "f16"}})) == ["f32", "f32", "f16"]
    assert dtypes(layers(), **{"ops.layers.-1.up.dtype": "f16"}) == ["f32", "f32", "f16"]
    last_differs = layers(rounds={2: {"ops.up.dtype": "f16"}})
    assert dtypes(last_differs, **{"tensors.layers.2.w.dtype": "f32"}) == ["f32", "f32", "f16"]
    assert len(dtypes(layers(), **{"params.n": 5})) == 5
    assert len(dtypes(layers(), **{"ops.layers.times": 2})) == 2
    overrides = {"tensors.layers.w.dtype": "bf16", "tensors.layers.2.w.dtype": "f16"}
    tensors = shardsim.simulate(layers(), overrides=overrides).report.tensors
    assert [tensors[f"layers.{n}.w"].dtype for n in range(3)] == ["bf16", "bf16", "f16"]


def test_a_report_has_each_round_and_their_sum(tmp_path):
    shardsim.simulate(layers()).save(tmp_path)
    report = shardsim.load_result(tmp_path).report
    rounds, whole = [report.ops[f"layers.{n}.up"] for n in range(3)], report.repeats["layers.up"]
    assert list(report.repeats) == ["layers.up", "layers.sum"]
    assert (whole.rounds, whole.flops) == (3, 3 * 2 * 8**3)
    assert whole.cycles == sum(op.cycles for op in rounds)
    assert whole.error.relative == max(op.error.relative for op in rounds)
    assert report.ops["last"].repeat is None
    page = (tmp_path / "report.html").read_text()
    assert "3 rounds of" in page
    assert "<b>layers.1.up" not in page


def test_tuning_changes_the_block_and_keeps_it_a_repeat():
    workload = layers() | {"hardware": "wormhole_n150"}
    sizes = {
        "tensors.x.shape": [32, 256],
        "tensors.b.shape": [256],
        "tensors.layers.w.shape": [256] * 2,
    }
    tuning = shardsim.tune(workload, overrides=sizes, jobs=1)
    assert tuning.after.time_ns < tuning.before.time_ns
    assert "program" in tuning.workload["ops"]["layers"]["ops"]["up"]
    assert shardsim.simulate(tuning.workload).cycles == tuning.after.cycles


def test_a_round_that_differs_is_tuned_apart():
    # The default fidelity is lofi with a program and hifi2 without, and tuning must keep each.
    workload = layers(rounds={0: {"ops.up.program": {"kind": "mcast_2d", "in0_block_w": 1}}})
    sizes = {"tensors.b.shape": [256], "tensors.x.shape": [32, 256], "hardware": "wormhole_n150"}
    sizes |= {"tensors.layers.w.shape": [256, 256], "tensors.x.dtype": "bf16"}
    tuning = shardsim.tune(workload, overrides=sizes | {"tensors.b.dtype": "bf16"}, jobs=1)
    before, after = (
        [result.ops[f"layers.{n}.up"] for n in range(3)] for result in (tuning.before, tuning.after)
    )
    assert [op.settings["fidelity"] for op in after] == ["lofi", "hifi2", "hifi2"]
    assert all(new.cycles < old.cycles for old, new in zip(before, after, strict=True))


@pytest.mark.parametrize("file", ["w0.npy", "w{i}.npy"])
def test_a_tuned_repeat_finds_its_files_from_anywhere(tmp_path, file):
    for number in range(3):
        np.save(tmp_path / f"w{number}.npy", small_integers(number, 8, 8))
    path = tmp_path / "w.yaml"
    path.write_text(LAYERS.replace("w: {shape: [8, 8]}", f"w: {{file: '{file}'}}"))
    tuned = shardsim.tune(path, jobs=1).workload
    assert ("rounds" in tuned["ops"]["layers"]) == ("{i}" in file)
    given, again = (shardsim.simulate(each).outputs["last"] for each in (path, tuned))
    np.testing.assert_allclose(again, given, rtol=1e-4)


def test_limits_that_fit_lose_no_ids_in_any_round():
    bag = {"op": "embedding_bag", "table": "t", "ids": "ids", "on_overflow": "drop"}
    bag |= {"max_ids_per_partition": 8, "max_unique_ids_per_partition": 8}
    workload = {"ops": {"steps": {"op": "repeat", "times": 2, "ops": {"bag": bag}}}}
    workload["ops"]["steps"]["tensors"] = {"ids": {"shape": [64, 8]}}
    workload["tensors"] = {"t": {"shape": [4096, 8]}}
    # In round 1, every id has the same owner.
    ids = np.arange(512).reshape(64, 8)
    values = {
        f"tensors.steps.{n}.ids.values": (step * ids).tolist() for n, step in enumerate([1, 8])
    }
    tuning = shardsim.tune(workload, overrides=values, jobs=1)
    for result, loses_ids in (tuning.before, True), (tuning.after, False):
        for op in result.ops.values():
            assert any(table.dropped_ids for table in op.tables.values()) == loses_ids
    # Each of the 4 sources has 128 ids. The worst round asks one owner for all of them.
    assert set(tuning.overrides.values()) == {128}
    whole = tuning.before.report.repeats["steps.bag"].tables["t"]
    assert (whole.fitting_max_ids_per_partition, whole.ids + whole.dropped_ids) == (128, 2 * 512)


def test_advice_leaves_an_activation_in_its_own_rounds(cli, tmp_path):
    workload = layers(rounds={n: {"ops.up.program.fused_activation": "relu"} for n in (0, 1)})
    workload["ops"]["layers"]["ops"]["up"]["program"] = {"kind": "mcast_2d", "in0_block_w": 1}
    workload["tensors"] = {"x": {"shape": [32, 256]}, "b": {"shape": [256]}}
    workload["ops"]["layers"]["tensors"]["w"]["shape"] = [256, 256]
    (tmp_path / "w.yaml").write_text(yaml.safe_dump(workload))
    out = cli("explain", str(tmp_path / "w.yaml"), "--hw", "wormhole_n150", "--timing-only")[1]
    with_relu = [line for line in out.splitlines() if "relu" in line and "--set" in line]
    assert with_relu
    assert all("ops.layers.1.up" in line and "ops.layers.2" not in line for line in with_relu)


def test_advice_names_all_rounds_at_once(cli):
    sizes = "--set", "params.layers=3", "--set", "params.intermediate=512"
    status, out, _ = cli("explain", "mlp_layers", *sizes, "--timing-only")
    assert (status, "--set ops.layers.up." in out.replace("'", "")) == (0, True)


def test_the_schema_knows_repeats():
    schema = json.loads(json.dumps(json_schema("workload")))
    jsonschema.validate(layers(), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(layers(ops={"up": {"op": "matmul", "left": "x"}}), schema)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("times: n", "times: 0", ["w.yaml:8", "ops.layers.times"]),
        ("times: n", "times: 10**9", ["w.yaml:8", "fewer rounds"]),
        ("times: n", "time: n", ["w.yaml:8", "times"]),
        ("index: i", "index: n", ["w.yaml:9", "already names a param"]),
        ("{x: sum}", "{x: summ}", ["w.yaml:10", "sum"]),
        ("{x: sum}", "{up: sum}", ["w.yaml:10", "its own 'up'"]),
        ("rhs: w}", "rhs: ww}", ["w.yaml:14", "ops.layers.0.up.rhs"]),
        ("w: {shape: [8, 8]}", "w: {shape: [8, 8 + i]}", ["w.yaml:15", "ops.layers.1.sum"]),
        ("[layers]", "[layers.3.sum]", ["w.yaml:16", "use 0 to 2"]),
        ("[layers]", "[layers.summ]", ["w.yaml:16", "mean 'sum'"]),
        ("[layers]", "[sum]", ["w.yaml:16", "layers.sum"]),
        ("[up, b]", "[upp, b]", ["w.yaml:15", "mean 'up'"]),
        ("{x: sum}", "{h: sum}", ["w.yaml:10", "carry.h", "first:"]),
        ("{x: sum}", "{h: {first: x, next: sum}}", ["w.yaml:10", "no op of the block reads"]),
        ("{x: sum}", "{x: {first: bb, next: sum}}", ["w.yaml:10", "mean 'b'"]),
        ("index: i", "after: [nope]", ["w.yaml:9", "ops.layers.after"]),
        ("index: i", "rounds: {0-2: {ops.up.dtype: f16}}", ["w.yaml:9", "a range"]),
        ("index: i", "rounds: {1: {ops.upp.dtype: f16}}", ["w.yaml:9", "ops.layers.1.upp"]),
        ("w: {shape: [8, 8]}", "w: {file: 'w{j}.npy'}", ["w.yaml:12", "use {i}"]),
        ("  b: {", "  layers.w: {}\n  b: {", ["w.yaml:7", "move it inside"]),
        ("    carry: {x: sum}\n", "", ["w.yaml:15", "layers.sum"]),
    ],
)
def test_mistakes_are_placed(tmp_path, old, new, words):
    (tmp_path / "w.yaml").write_text(LAYERS.replace(old, new))
    message = refusal(shardsim.simulate, tmp_path / "w.yaml")
    assert [word for word in words if word not in message] == []


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("ops.layers.3.up.dtype", "use 0 to 2"),
        ("ops.layers.upp.dtype", "up"),
        ("ops.up.dtype", "'layers.up'"),
        ("ops.layers.1.up.lhs.x", "set ops.layers.1.up.lhs as a whole"),
        ("tensors.w.dtype", "'layers.w'"),
        ("tensors.layers.v.dtype", "w"),
    ],
)
def test_a_wrong_name_in_an_override_is_refused(key, words):
    assert words in refusal(shardsim.simulate, layers(), overrides={key: "bf16"}).split("fix")[-1]
