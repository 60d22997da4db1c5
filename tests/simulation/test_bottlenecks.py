"""Each label, on a workload built to have it. The matmul and lookup tests cover the rest."""

import pytest

import shardsim
from support import run_op, run_scripts


def reads(readers, hardware, **read):
    return run_scripts({"cores": readers, "steps": [{"read": read}]}, hardware=hardware).ops["y"]


@pytest.mark.parametrize("chip", ["wormhole_n150", "blackhole_p150", "reference"])
@pytest.mark.parametrize("cores", [[0, 0], "all"])
def test_small_pages_are_bound_by_request_rate_and_large_ones_by_bandwidth(chip, cores):
    small, large = (
        reads(cores, chip, channel=0, bytes=page, count=2**18 // page) for page in (64, 8192)
    )
    assert (small.bottleneck, large.bottleneck) == ("dram_request_rate", "dram_bandwidth")
    assert small.cycles > 2 * large.cycles


def test_narrow_embedding_rows_are_bound_by_request_rate():
    tensors = {"ids": {"shape": [64, 1024]}, "w": {"shape": [10**5, 32], "dtype": "bf16"}}
    op = {
        "op": "embedding",
        "input": "ids",
        "weight": "w",
        "memory": {"pages": "tiles", "buffer": "l1"},
    }
    assert (
        run_op(op, "blackhole_p150", tensors=tensors, timing_only=True).ops["y"].bottleneck
        == "dram_request_rate"
    )


@pytest.mark.parametrize("chip", ["wormhole_n150", "blackhole_p150", "reference"])
def test_narrow_rows_read_a_few_at_a_time_are_bound_by_request_rate_too(chip):
    tensors = {"ids": {"shape": [8192]}, "w": {"shape": [10**5, 32], "dtype": "bf16"}}
    op = {"op": "embedding", "input": "ids", "weight": "w"}
    assert "request_rate" in run_op(op, chip, tensors=tensors, timing_only=True).ops["y"].bottleneck


def test_a_stride_through_one_bank_is_bound_by_row_misses():
    assert (
        reads([0, 0], "reference", channel=0, bytes=64, count=500, stride=32 * 1024).bottleneck
        == "row_misses"
    )


def test_one_read_at_a_time_is_bound_by_latency():
    assert (
        reads([0, 0], "reference", channel=0, bytes=1024, count=100, in_flight=1).bottleneck
        == "latency"
    )


def test_small_reads_from_l1_are_bound_by_request_rate():
    assert (
        reads([0, 0], "reference", cores=[1, 1], bytes=64, count=500).bottleneck == "request_rate"
    )


def test_a_saturated_link_is_named():
    op = reads([[1, 0], [7, 0]], "reference", cores=[0, 0], bytes=4096, count=20)
    assert (op.bottleneck, op.bottleneck_detail.split()[0]) == (
        "noc_link",
        "noc[0].node[1,0].inject",
    )


def test_link_width_changes_a_noc_bound_op_and_not_a_compute_bound_one():
    def run(flit_bytes):
        chip = shardsim.load_hardware(overrides={"noc.flit_bytes": flit_bytes})
        square = {"shape": [1024, 1024], "dtype": "f64"}
        matmul = run_op(
            {"op": "matmul", "lhs": "a", "rhs": "a"}, chip, tensors={"a": square}, timing_only=True
        )
        return reads([0, 0], chip, cores=[1, 0], bytes=4096, count=100), matmul.ops["y"]

    (narrow_copy, narrow_matmul), (wide_copy, wide_matmul) = run(128), run(256)
    assert narrow_copy.cycles / wide_copy.cycles == pytest.approx(33 / 17, rel=0.03)
    assert wide_matmul.cycles == pytest.approx(narrow_matmul.cycles, rel=0.03)
    assert narrow_matmul.bottleneck == wide_matmul.bottleneck == "compute"


def test_a_tiny_op_in_a_chain_is_bound_by_launch():
    relu = {"op": "elementwise", "fn": "relu", "memory": "l1"}
    ops = {"a": relu | {"inputs": "x"}, "b": relu | {"inputs": "a"}}
    untraced = {"extends": "wormhole_n150", "launch_ns": 5000}
    result = shardsim.simulate({"tensors": {"x": {"shape": [32, 32]}}, "ops": ops}, untraced)
    assert result.ops["b"].bottleneck == "launch"


def test_an_op_is_not_blamed_on_what_only_its_neighbour_uses():
    def op(core, **read):
        return {"op": "transfer", "scripts": [{"cores": core, "steps": [{"read": read}]}]}

    hog = op([0, 0], channel=0, bytes=2048, count=400)
    quiet = op([7, 7], cores=[6, 7], bytes=64, count=100, in_flight=1)
    ops = shardsim.simulate({"ops": {"hog": hog, "quiet": quiet}}, "wormhole_n150").ops
    assert (ops["hog"].bottleneck, ops["quiet"].bottleneck) == ("dram_bandwidth", "latency")


def test_waiting_for_a_senders_dram_read_is_no_handshake():
    # One K step: the sender reads once, multicasts once, and little else happens.
    matmul = {"op": "matmul", "lhs": "a", "rhs": "a"}
    assert run_op(matmul, tensors={"a": {"shape": [64, 64]}}).ops["y"].bottleneck == "latency"


def test_a_core_is_not_idle_while_it_writes_its_results():
    tensors = {
        "a": {"shape": [2048, 32], "dtype": "bf16"},
        "b": {"shape": [32, 512], "dtype": "bf16"},
    }
    matmul = {"op": "matmul", "lhs": "a", "rhs": "b"}
    report = run_op(matmul, tensors=tensors, timing_only=True).report
    for core in (core for core in report.cores.values() if core.kernels):
        writing = sum(core.kernels["writer"].values())
        assert core.busy_cycles + core.stalled_cycles == pytest.approx(writing, abs=5)
