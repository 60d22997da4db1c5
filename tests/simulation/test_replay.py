"""Replay must change how long the simulator takes, and next to nothing in its report."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import shardsim
from shardsim.config.progress import no_progress
from shardsim.planning.passes import prepare
from shardsim.simulation.dispatch import dispatch
from support import PLAIN

TRAFFIC = ("dram_read_bytes", "dram_write_bytes", "noc_bytes", "chip_link_bytes", "flops")


def bf16(*shape):
    return {"shape": list(shape), "dtype": "bf16"}


def layers(times, rows, width, steps=("matmul",), hardware="wormhole_n150"):
    """Returns a repeat whose steps each read the one before, with weights of their own."""
    kinds = {
        "matmul": lambda x: {"op": "matmul", "lhs": x, "rhs": "w"},
        "in_l1": lambda x: {"op": "matmul", "lhs": x, "rhs": "w", "memory": {"buffer": "l1"}},
        "add": lambda x: {"op": "elementwise", "fn": "add", "inputs": [x, "b"]},
        "relu": lambda x: {"op": "elementwise", "fn": "relu", "inputs": [x]},
        "rows": lambda x: {"op": "reshard", "input": x, "memory": {"pages": "rows"}},
    }
    names = ["x", *(f"step{number}" for number in range(len(steps)))]
    block = {
        "op": "repeat",
        "times": times,
        "carry": {"x": names[-1]},
        "tensors": {"w": bf16(width, width), "b": bf16(rows, width)},
        "ops": {names[at + 1]: kinds[step](names[at]) for at, step in enumerate(steps)},
    }
    return {"hardware": hardware, "tensors": {"x": bf16(rows, width)}, "ops": {"l": block}}


def both(workload, **options):
    """Returns the results with replay and without."""
    return [
        shardsim.simulate(workload, timing_only=True, replay=replay, **options)
        for replay in (True, False)
    ]


def columns(entries, *fields):
    return {name: [entry[field] for field in fields] for name, entry in entries.items()}


def assert_same_work(quick, whole):
    assert columns(quick.ops, *TRAFFIC, "cores_used") == columns(whole.ops, *TRAFFIC, "cores_used")
    for part, fields in (
        ("links", ("payload_bytes", "flits", "packets", "acks")),
        ("channels", ("read_bytes", "write_bytes", "requests")),
    ):
        assert columns(quick[part], *fields) == columns(whole[part], *fields)
    assert quick.memory == whole.memory


@settings(max_examples=25)
@given(
    st.sampled_from(["reference", "wormhole_n150", "blackhole_p150", "tpu_v5p"]),
    st.sampled_from([1, 1, 2, 3]),
    st.integers(3, 20),
    st.sampled_from([1, 32, 96, 200]),
    st.sampled_from([32, 100, 256, 512]),
    st.lists(st.sampled_from(["matmul", "in_l1", "add", "relu", "rows"]), min_size=1, max_size=3),
)
def test_totals_are_within_one_percent(hardware, chips, times, rows, width, steps):
    workload = layers(times, rows, width, steps, hardware)
    quick, whole = (each.report for each in both(workload, overrides={"hardware.chips": chips}))
    assert_same_work(quick, whole)
    assert quick.cycles == pytest.approx(whole.cycles, rel=0.01)
    assert quick.energy_estimate.total_uj == pytest.approx(whole.energy_estimate.total_uj, rel=0.01)
    assert not any(op.replayed for op in whole.ops.values())


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("mlp_layers", {"params.layers": 12}),
        ("dlrm", {"hardware.chips": 2, "params.batch": 256}),
        ("llama_decode", {"hardware.chips": 2, "params.intermediate": 2048}),
        ("token_embedding", {"hardware.chips": 2}),
    ],
)
def test_shipped_workloads_are_within_one_percent(name, overrides):
    quick, whole = (each.report for each in both(name, overrides=overrides))
    assert_same_work(quick, whole)
    assert quick.cycles == pytest.approx(whole.cycles, rel=0.01)


def test_long_ops_are_simulated_only_a_few_times():
    ops = shardsim.simulate(layers(32, 32, 2048), timing_only=True).ops
    assert [op.replayed for op in ops.values()][:3] == [False, False, True]
    assert sum(not op.replayed for op in ops.values()) <= 4


def test_ops_that_a_refresh_would_upset_are_all_simulated():
    # One refresh of 260 ns is a quarter of such an op and its launch.
    quick, whole = both(layers(12, 32, 32, ["relu"], "reference"))
    assert quick.report == whole.report


def test_a_run_that_falls_into_step_with_the_refreshes_is_within_one_percent():
    # Each round settles at five refresh intervals of 3.9 us, which is 2% faster than out of step.
    workload = layers(32, 256, 512, ["add", "matmul"], "reference")
    block = workload["ops"]["l"]
    block["tensors"] |= {"w": bf16(512, 1024), "v": bf16(1024, 512)}
    block["ops"]["down"] = {"op": "matmul", "lhs": "step1", "rhs": "v"}
    block["carry"] = {"x": "down"}
    quick, whole = both(workload)
    assert quick.cycles == pytest.approx(whole.cycles, rel=0.01)


def test_series_and_counters_follow_replayed_ops():
    quick, whole = (each.report for each in both(layers(24, 64, 1024, ["matmul", "add"])))
    assert sum(op.replayed for op in quick.ops.values()) > 36
    assert quick.timeline.bin_ns == whole.timeline.bin_ns
    for name, core in whole.cores.items():
        assert quick.cores[name].busy_cycles == pytest.approx(core.busy_cycles, rel=0.01)
    bin_ns, bins = quick.timeline.bin_ns, len(quick.timeline.noc_mean)
    widths_ns = np.diff(np.minimum(np.arange(bins + 1) * bin_ns, quick.time_ns))
    for name, channel in quick.channels.items():
        # At 1 GHz, the area under a channel's series is its busy cycles.
        busy_ns = np.cumsum(quick.timeline.channels[name] * widths_ns)
        assert busy_ns[-1] == pytest.approx(channel.busy_cycles, rel=0.005)
        simulated_ns = np.cumsum(whole.timeline.channels[name][: bins - 2]) * bin_ns
        np.testing.assert_allclose(busy_ns[: bins - 2], simulated_ns, atol=0.01 * busy_ns[-1])


@pytest.mark.parametrize("chips", [1, 2])
def test_a_trace_has_the_kernels_of_replayed_ops_and_chips(chips):
    quick, whole = both(layers(8, 64, 1024), overrides={"hardware.chips": chips}, trace=True)
    assert any(op.replayed for op in quick.ops.values())

    def computing_us(result):
        events = result._trace["traceEvents"]
        names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
        totals = Counter()
        for event in (each for each in events if each["name"] == "compute"):
            op = result.ops[event["args"]["op"]]
            assert op.start_cycle - 1 <= 1000 * event["ts"] <= op.start_cycle + op.cycles
            totals[event["args"]["op"], names[event["pid"]]] += event["dur"]
        return dict(totals)

    assert computing_us(quick) == pytest.approx(computing_us(whole), rel=0.01)


@pytest.mark.parametrize("hardware", ["wormhole_n150", "tpu_v5p"])
def test_chips_that_share_nothing_give_the_same_report(hardware):
    workload = layers(1, 4 * 64, 256, ["matmul", "add"], hardware)
    quick, whole = (each.report for each in both(workload, overrides={"hardware.chips": 4}))
    assert (quick.ops, quick.cores, quick.links) == (whole.ops, whole.cores, whole.links)
    assert quick.channels == whole.channels
    for name, series in whole.timeline.channels.items():
        np.testing.assert_allclose(quick.timeline.channels[name], series, atol=0.0011)


def test_chips_with_unequal_shares_are_each_simulated():
    # The last of three chips has only 32 of the 160 rows.
    workload = layers(1, 160, 64, ["relu"], "reference")
    quick, whole = both(workload, overrides={"hardware.chips": 3})
    assert quick.report == whole.report


@settings(max_examples=25)
@given(
    st.sampled_from(["reference", "wormhole_n150", "tpu_v5p"]),
    st.sampled_from([2, 4, 8]),
    st.lists(st.tuples(st.sampled_from([3, 64, 256]), st.booleans()), min_size=2, max_size=5),
)
@example("tpu_v5p", 8, [(256, False), (3, False)])
def test_chips_that_are_equal_in_only_some_ops_are_within_one_percent(hardware, chips, steps):
    tensors, ops = {"w": bf16(128, 128)}, {}
    for at, (rows, is_matmul) in enumerate(steps):
        tensors[x := f"x{at}"] = bf16(rows, 128)
        add = {"op": "elementwise", "fn": "add", "inputs": [x, x]}
        ops[f"y{at}"] = {"op": "matmul", "lhs": x, "rhs": "w"} if is_matmul else add
    workload = {"hardware": {"extends": hardware, "chips": chips}, "tensors": tensors, "ops": ops}
    quick, whole = (each.report for each in both(workload))
    assert_same_work(quick, whole)
    assert quick.cycles == pytest.approx(whole.cycles, rel=0.01)


def test_a_long_run_copies_chips_in_the_ops_where_they_are_equal():
    workload = layers(1, 1024, 2048)
    workload["ops"]["row"] = {"op": "slice", "input": "l", "stop": [1]}
    graph = prepare(workload, overrides={"hardware.chips": 2})
    history = dispatch(graph, replay=True, slices_to_keep=0, progress=no_progress)
    assert [len(period.links) for period in history.periods] == [1, 2]  # the chips simulated
    quick, whole = (each.report for each in both(workload, overrides={"hardware.chips": 2}))
    assert_same_work(quick, whole)
    assert quick.cycles == pytest.approx(whole.cycles, rel=0.01)


BAG = {"op": "embedding_bag", "table": "t", "ids": "ids"}
LOOKUP_TENSORS = {"t": {"shape": [5000, 64]}, "ids": {"shape": [2048, 16]}}


def lookups(block, **hardware):
    ops = {"l": {"op": "repeat", "times": 8, "ops": block}}
    return {"hardware": {"extends": "reference"} | hardware, "tensors": LOOKUP_TENSORS, "ops": ops}


def test_lookups_are_replayed_only_with_the_same_ids():
    assert any(op.replayed for op in both(lookups({"bag": BAG}))[0].ops.values())
    workload = lookups({"bag": BAG})
    workload["ops"]["l"]["tensors"] = {"ids": LOOKUP_TENSORS["ids"]}
    assert not any(op.replayed for op in both(workload)[0].ops.values())


def test_ops_that_meet_a_warm_cache_are_simulated():
    quick, whole = both(lookups({"bag": BAG}, sparse_cores={"cache_bytes": "1 MiB"}))
    assert quick.report == whole.report
    assert quick.ops["l.7.bag"].cache_hits > quick.ops["l.0.bag"].cache_hits


def test_ops_that_overlap_are_simulated():
    workload = lookups({"bag": BAG, "product": {"op": "matmul", "lhs": "t", "rhs": "w"}})
    workload["tensors"] = LOOKUP_TENSORS | {"w": {"shape": [64, 256]}}
    ops = both(workload)[0].ops.values()
    spans = [(op.start_cycle, op.start_cycle + op.cycles) for op in ops]
    overlaps = [sum(a < end and start < b for a, b in spans) > 1 for start, end in spans]
    assert sum(overlaps) >= 4
    assert not any(op.replayed for op, overlap in zip(ops, overlaps, strict=True) if overlap)


def test_values_are_computed_for_replayed_ops_too():
    workload = layers(5, 32, 1024)
    quick, whole = (shardsim.simulate(workload, replay=replay) for replay in (True, False))
    assert any(op.replayed for op in quick.ops.values())
    for name in whole.outputs:
        np.testing.assert_array_equal(quick.outputs[name], whole.outputs[name])


def key_of(op, tensors):
    return prepare({"hardware": "wormhole_n150", "tensors": tensors, "ops": op}).nodes[-1].plan.key


def test_a_key_ignores_names_and_addresses():
    first = key_of({"y": {"op": "matmul", "lhs": "a", "rhs": "a"}}, {"a": bf16(64, 64)})
    tensors = {"unused": bf16(999, 64), "b": bf16(64, 64)}
    op = {"op": "matmul", "lhs": "b", "rhs": "b", "measured_ns": 5}
    assert key_of({"z": op}, tensors) == first


def test_a_key_changes_with_anything_that_changes_the_work():
    product, add = {"op": "matmul", "lhs": "a", "rhs": "b"}, {"op": "elementwise", "fn": "add"}
    ops = [
        product,
        product | {"fidelity": "hifi4"},
        product | {"dtype": "bfp8"},
        product | {"memory": {"buffer": "l1"}},
        product | {"program": {"kind": "mcast_2d", "in0_block_w": 1}},
        product | {"program": {"kind": "mcast_2d", "in0_block_w": 2}},
        product | {"program": {"kind": "mcast_2d", "in0_block_w": 2, "fused_activation": "gelu"}},
        add | {"inputs": ["a", "b"]},
        add | {"inputs": ["a", "b", "b"]},
        add | {"inputs": ["a", "b"], "fn": "maximum"},
        {"op": "slice", "input": "a", "start": [0], "stop": [32]},
        {"op": "slice", "input": "a", "start": [32], "stop": [64]},
        {"op": "reduce", "input": "a", "axis": 0},
        {"op": "reduce", "input": "a", "axis": 1},
    ]
    tensors = {"a": bf16(64, 64), "b": bf16(64, 64)}
    assert len({key_of({"y": op}, tensors) for op in ops}) == len(ops)


def test_the_flag_turns_replay_off(cli, tmp_path):
    run = "run", "mlp_layers", "--set", "params.layers=6", "--timing-only", "--no-plots"
    assert "Replayed from equal ops" in cli(*run, "--out", "a")[1]
    assert "Replayed" not in cli(*run, "--out", "b", "--no-replay")[1]
    replayed = [
        any(op.replayed for op in shardsim.load_result(tmp_path / name).ops.values())
        for name in "ab"
    ]
    assert replayed == [True, False]


def test_a_sweep_can_do_without_replay(tmp_path):
    workload = layers("n", 32, 1024) | {"params": {"n": 1}}
    study = {"workload": workload, "axes": {"params.n": [9]}}
    quick, whole = both(workload, overrides={"params.n": 9})
    assert quick.cycles != whole.cycles
    for replay, expected in (True, quick), (False, whole):
        result = shardsim.sweep(study, out=tmp_path, jobs=1, replay=replay)
        assert (result.rows[0]["cycles"], result.rows[0]["reused"]) == (expected.cycles, 0)
        assert ("--no-replay" in result.commands[0]) != replay


def test_tuning_can_do_without_replay():
    workload = layers(6, 32, 32, ["relu"]) | {"hardware": PLAIN | {"launch_ns": 10**5}}
    for replay in (True, False):
        tuning = shardsim.tune(workload, jobs=1, replay=replay)
        assert any(op.replayed for op in tuning.after.ops.values()) == replay
