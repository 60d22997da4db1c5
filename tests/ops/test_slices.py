"""`slice` and `write_slice`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsim
from strategies import check_op, dtypes, machines, memories, shapes
from support import refusal, run_op, small_integers

TILE_BYTES = 32 * 32 * 2
WRITE = {"op": "write_slice", "input": "x", "into": "cache"}


def counting(shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 127


def bf16_tensor(*shape, pages="tiles"):
    return {"shape": shape, "dtype": "bf16", "memory": {"pages": pages}}


@given(shapes(), st.data(), dtypes, memories, memories, machines)
def test_a_slice_agrees_with_numpy(shape, data, dtype, before, after, hardware):
    start = [data.draw(st.none() | st.integers(-n - 2, n // 2)) for n in shape]
    stop = [data.draw(st.none() | st.integers(n // 2, n + 2) | st.just(-1)) for n in shape]
    x = counting(shape)
    op = {"op": "slice", "input": "x", "start": start, "stop": stop, "memory": after}
    tensors = {"x": {"dtype": dtype, "memory": before}}
    check_op(op, hardware, tensors, {"x": x}, x[tuple(map(slice, start, stop))])


@pytest.mark.parametrize(
    ("keys", "index"),
    [
        ({}, np.s_[:]),
        ({"start": 2}, np.s_[2:]),
        ({"start": [-2], "stop": [None, 3]}, np.s_[-2:, :3]),
        ({"stop": [1000, 1000]}, np.s_[:1000, :1000]),
        ({"start": [4], "stop": [2]}, np.s_[4:2]),
        ({"start": [9]}, np.s_[9:]),
    ],
)
def test_positions_mean_what_they_do_in_numpy(keys, index):
    x = counting([6, 7])
    check_op({"op": "slice", "input": "x"} | keys, "reference", {}, {"x": x}, x[index])


@pytest.mark.parametrize(
    ("pages", "start", "stop", "read_bytes"),
    [
        ("tiles", [64, 32], [128, 128], 2 * 3 * TILE_BYTES),
        ("tiles", [5, 0], [6, 64], 2 * TILE_BYTES),
        ("tiles", [31, 31], [33, 33], 4 * TILE_BYTES),
        ("rows", [5, 64], [8, 128], 3 * 64 * 2),
    ],
)
def test_a_slice_of_a_huge_tensor_reads_only_its_own_pages(pages, start, stop, read_bytes):
    op = {"op": "slice", "input": "x", "start": start, "stop": stop}
    result = run_op(op, tensors={"x": bf16_tensor(2**22, 2048, pages=pages)})  # 16 GiB
    assert result.ops["y"].dram_read_bytes == read_bytes
    assert result.ops["y"].error.max_abs == 0


@given(shapes(), st.data(), dtypes, memories, memories, machines)
def test_a_write_agrees_with_numpy(shape, data, dtype, memory, cache_memory, hardware):
    sizes = [n - data.draw(st.integers(0, n)) for n in shape]
    start = [data.draw(st.integers(0, n - size)) for n, size in zip(shape, sizes, strict=True)]
    arrays = {"x": -1 - counting(sizes), "cache": counting(shape)}
    expected = np.array(arrays["cache"])
    expected[tuple(map(slice, start, np.add(start, sizes)))] = arrays["x"]
    tensors = {"x": {"memory": memory}, "cache": {"dtype": dtype, "memory": cache_memory}}
    check_op(WRITE | {"start": start}, hardware, tensors, arrays, expected)


def test_block_floats_are_sliced_and_written():
    arrays = {"x": small_integers(0, 3, 20), "cache": small_integers(1, 40, 70)}
    tensors = {"x": {"dtype": "bf16"}, "cache": {"dtype": "bfp8"}}
    expected = arrays["cache"].copy()
    expected[-9:-6, :20] = arrays["x"]
    check_op(WRITE | {"start": [-9, None]}, "wormhole_n150", tensors, arrays, expected)
    op = {"op": "slice", "input": "cache", "start": [3, 7]}
    check_op(op, "wormhole_n150", tensors, arrays, arrays["cache"][3:, 7:])


def test_the_values_beside_a_write_keep_every_bit():
    cache = np.full((2, 4), 2**24 + 1, np.int32)  # which f32 cannot hold
    expected = cache.copy()
    expected[1, 1:3] = 7
    arrays = {"x": np.full((1, 2), 7, np.float32), "cache": cache}
    check_op(WRITE | {"start": [1, 1]}, "reference", {}, arrays, expected)


@pytest.mark.parametrize(
    ("shape", "start", "new_tiles", "old_tiles", "written_tiles"),
    [
        ([1, 128], [77], 4, 4, 4),
        ([64, 128], [32], 8, 0, 8),
        ([32, 80], [32], 3, 1, 3),
        # The rows lie in 3 tiles, and fill the middle one, which needs both tiles of the input.
        ([64, 32], [1], 4, 2, 3),
    ],
)
def test_a_write_reads_only_the_tiles_that_it_fills_in_part(
    shape, start, new_tiles, old_tiles, written_tiles
):
    tensors = {"x": bf16_tensor(*shape), "cache": bf16_tensor(2**26, 128)}  # 16 GiB
    op = run_op(WRITE | {"start": start}, tensors=tensors).ops["y"]
    assert op.dram_read_bytes == (new_tiles + old_tiles) * TILE_BYTES
    assert op.dram_write_bytes == written_tiles * TILE_BYTES
    assert op.error.max_abs == 0


def test_a_write_into_rows_moves_only_the_new_values():
    tensors = {"x": bf16_tensor(1, 128, pages="rows"), "cache": bf16_tensor(999, 128, pages="rows")}
    op = run_op(WRITE | {"start": [77]}, tensors=tensors).ops["y"]
    assert op.dram_read_bytes == op.dram_write_bytes == 128 * 2


def test_tiles_are_counted_from_the_top_of_each_chips_part():
    # Each chip has 48 rows. Rows 32 to 47 fill the first's last tile, and rows 48 to 63 are half of
    # the second's first. Each chip reads one tile of the input, and the second reads its old tile.
    tensors = {"x": bf16_tensor(32, 32), "cache": bf16_tensor(96, 32)}
    op = run_op(WRITE | {"start": [32]}, {"chips": 2}, tensors=tensors).ops["y"]
    assert (op.dram_read_bytes, op.dram_write_bytes) == (3 * TILE_BYTES, 2 * TILE_BYTES)


def test_chips_that_write_different_rows_are_each_simulated():
    tensors = {"x": bf16_tensor(2, 32, pages="rows"), "cache": bf16_tensor(4, 32, pages="rows")}
    op, hardware = WRITE | {"start": [1]}, {"chips": 2}
    replayed, full = (run_op(op, hardware, tensors=tensors, replay=on) for on in (True, False))
    assert replayed.report.channels == full.report.channels


def test_the_workload_in_the_report_runs_again():
    tensors = {"x": bf16_tensor(1, 32), "cache": bf16_tensor(64, 32)}
    report = run_op(WRITE | {"start": [3, None]}, tensors=tensors).report
    assert shardsim.simulate(report.workload).report.cycles == report.cycles


@pytest.mark.parametrize(
    ("op", "shape", "key", "fix"),
    [
        ({"op": "slice", "input": "x", "stop": [1, 1, 1]}, [2, 4], "stop", "at most 2"),
        ({"op": "slice", "input": "x", "start": [0]}, [], "start", "remove start"),
        (WRITE | {"start": [7]}, [2, 4], "start.0", "start at 0 to 6"),
        (WRITE | {"start": [-1]}, [2, 4], "start.0", "start at 0 to 6"),
        (WRITE | {"start": [-9]}, [2, 4], "start.0", "start at 0 to 6"),
        (WRITE | {"start": [0, 0, 0]}, [2, 4], "start", "at most 2"),
        (WRITE, [2, 5], "input", "5 long"),
        (WRITE, [4], "input", "such as [1, 4]"),
        (WRITE | {"input": "cache"}, [2, 4], "input", "another tensor"),
        (WRITE | {"dtype": "f32"}, [2, 4], "dtype", "remove dtype"),
        (WRITE | {"memory": "l1"}, [2, 4], "memory", "remove memory"),
    ],
)
def test_bad_input_is_refused_with_a_key_and_a_fix(op, shape, key, fix):
    message = refusal(run_op, op, tensors={"x": bf16_tensor(*shape), "cache": bf16_tensor(8, 4)})
    assert f"ops.y.{key}:" in message
    assert fix in message
