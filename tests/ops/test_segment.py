from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsim
from support import load_case, refusal, run_op

CASES = """
    max_f32_empty mean_f32_empty prod_f32_backward prod_f32_basic prod_f32_empty_segments
    prod_f32_no_rows prod_f32_out_of_range prod_f32_special_values prod_f64_long sum_f32
    unsorted_prod_f32
"""
MAX, NAN, INF = np.finfo(np.float32).max, np.nan, np.inf


def segment(kind, data, ids, segments, hardware="reference", **keys):
    op = {"op": f"segment_{kind}", "input": "x", "segment_ids": "ids", "num_segments": segments}
    return run_op(op | keys, hardware, data={"x": data, "ids": np.int32(ids)})


@pytest.mark.parametrize("engine", ["sparse", "dense"])
@pytest.mark.parametrize("name", CASES.split())
def test_goldens_bit_for_bit(reference_data, name, engine):
    case = load_case(reference_data / f"golden/segment/{name}.npz")
    rows, width = case["data"].shape
    keys = {
        "sorted": case["sorted"],
        "element": case["element"],
        "num_inputs": rows,
        "embedding_dim": width,
    }
    got = segment(
        case["op"], case["data"], case["segment_ids"], case["num_segments"], engine=engine, **keys
    ).outputs["y"]
    np.testing.assert_array_equal(got, case["expected"], strict=True)
    assert (np.signbit(got) == np.signbit(case["expected"]))[got == 0].all()


@pytest.mark.parametrize(("kind", "sign"), [("max", 1), ("min", -1)])
@pytest.mark.parametrize(
    ("rows", "is_sorted", "expected"),
    [
        ([], True, 0),
        ([], False, -MAX),
        ([-INF], True, -MAX),
        ([NAN, 1, NAN], True, 1),
        ([NAN], True, -MAX),
        ([5, NAN, 1], False, 5),
        ([NAN, 1], False, 1),
        ([1, NAN], False, NAN),
    ],
)
def test_extremes_of_empty_infinite_and_nan_segments(kind, sign, rows, is_sorted, expected):
    data = sign * np.float32(rows).reshape(-1, 1)
    got = segment(kind, data, [0] * len(rows), 1, sorted=is_sorted).outputs["y"]
    np.testing.assert_array_equal(got, [[sign * expected]])


@given(
    st.lists(st.integers(-1, 12), max_size=300),
    st.sampled_from([("prod", np.multiply, 1), ("sum", np.add, 0)]),
    st.booleans(),
    st.sampled_from([("reference", 1), ("reference", 2), ("wormhole_n150", 1)]),
)
def test_rows_are_reduced_in_order(ids, reduction, is_sorted, machine):
    (kind, function, start), ids = reduction, np.array(sorted(ids) if is_sorted else ids)
    data = np.random.default_rng(0).uniform(0.5, 1.5, (len(ids), 3)).astype(np.float32)
    hardware = shardsim.load_hardware(machine[0], overrides={"chips": machine[1]})
    result = segment(kind, data, ids, 12, hardware, sorted=is_sorted)
    expected = [reduce(function, data[ids == s], np.full(3, start, np.float32)) for s in range(12)]
    np.testing.assert_array_equal(result.outputs["y"], expected)
    assert result.ops["y"].dram_write_bytes == 12 * 3 * 4


@pytest.mark.parametrize("hardware", ["reference", "wormhole_n150"])
def test_one_long_segment_shows_as_imbalance(hardware):
    data, ids = np.ones((8192, 32), np.float32), np.arange(8192) // 8
    even, long = (
        segment("prod", data, each, 1024, hardware).ops["y"] for each in (ids, ids.clip(max=100))
    )
    assert long.bottleneck == "imbalance" != even.bottleneck
    assert long.cycles > 3 * even.cycles


@pytest.mark.parametrize(
    ("ids", "keys", "words"),
    [
        ([1, 0, 1, 0], {}, "0 at position 1 follows 1"),
        ([0, 1, -1, -1], {}, "use sorted: false"),
        ([0, 1], {}, "use shape [4]"),
        ([0] * 4, {"element": "f64"}, "use f32"),
        ([0] * 4, {"num_inputs": 5}, "use 4"),
        ([0] * 4, {"embedding_dim": 5}, "use 2"),
        ([0] * 4, {"num_segments": -1}, "from 0 up"),
    ],
)
def test_bad_segments_are_refused(ids, keys, words):
    assert words in refusal(segment, "prod", np.ones((4, 2), np.float32), ids, 2, **keys)


def test_only_f32_and_f64_are_taken():
    assert "use f32 or f64" in refusal(segment, "sum", np.ones((1, 1), np.float16), [0], 1)
