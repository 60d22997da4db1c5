import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardsim.tensors import rounding
from shardsim.tensors.dtypes import convert, tile_bytes
from shardsim.tensors.fills import Fill, Generated
from shardsim.tensors.layout import Holders, lay_out
from shardsim.tensors.memory import Memory
from shardsim.tensors.placement import Placement
from shardsim.tensors.tensor import Tensor, joined, requests
from shardsim.tensors.values import Patched, TensorType, Zeros
from support import refusal

BUFFERS = {"dram": Holders(0, (4, 1), 64, "channels"), "l1": Holders(100, (3, 2), 16, "cores")}


@pytest.mark.parametrize(("dtype", "name"), [("bfp8", "bfloat8_b"), ("bfp4", "bfloat4_b")])
@pytest.mark.parametrize("case", ["", "_ragged", "_special"])
def test_block_floats_match_ttnn_exactly(reference_data, dtype, name, case):
    golden = np.load(reference_data / "golden/bfp/bfp_golden.npz")
    np.testing.assert_array_equal(
        convert(golden[f"x{case}"], dtype).astype(np.float32), golden[name + case]
    )
    assert tile_bytes(dtype) == golden[f"{name}_bytes"].shape[1]


def test_block_floats_share_the_largest_exponent_of_16():
    values = np.array([1, 1.9999, 0.3, -0.375] + [0] * 12 + [0.3], np.float32)
    assert convert(values, "bfp8")[:4].tolist() == [1, 127 / 64, 19 / 64, -24 / 64]
    assert convert(values, "bfp4")[[0, 1, 2, 3, 16]].tolist() == [1, 7 / 4, 1 / 4, -2 / 4, 5 / 16]


def test_the_packer_rounds_ties_away_and_truncates_bfp4():
    values = np.array([1, 2.5 / 64, -2.5 / 64, 31 / 64], np.float32)
    assert rounding.round_on_host(values, 7).tolist() == [1, 2 / 64, -2 / 64, 31 / 64]
    assert rounding.round_in_packer(values, 7).tolist() == [1, 3 / 64, -3 / 64, 31 / 64]
    assert rounding.round_in_packer(values, 3).tolist() == [1, 0, 0, 1 / 4]


def test_a_nan_stays_one_whatever_its_payload():
    nans = np.array([0x7FFFFFFF, 0xFFFFFFFF, 0x7FC00000], np.uint32).view(np.float32)
    assert np.isnan(rounding.round_to_bf16(nans)).all()


def generated(shape, dtype="f32", seed="0", **fill):
    type = TensorType(shape, dtype)
    return Generated(type, Fill.parse(fill).completed(type, None), seed)


@pytest.mark.parametrize("fill", [{}, {"kind": "normal"}, {"kind": "zipf", "repeat": 0.5}])
def test_a_generated_row_depends_only_on_the_seed_and_its_number(fill):
    whole = generated((50, 7), **fill).dense()
    rows = np.array([49, 3, 3])
    np.testing.assert_array_equal(generated((10**12, 7), **fill).rows(rows), whole[rows])
    assert (generated((50, 7), seed="1", **fill).dense() != whole).any()


def test_fills_have_their_distributions():
    uniform = generated((10**5,), low=2, high=6).dense()
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((2, 4, 6), abs=0.02)
    normal = generated((10**5,), kind="normal", mean=3, std=2).dense()
    assert (normal.mean(), normal.std(), (normal < 1).mean()) == pytest.approx(
        (3, 2, 0.1587), abs=0.02
    )
    assert set(generated((500,), "i8", low=-2, high=2).dense().tolist()) == {-2, -1, 0, 1}
    assert generated((2, 2), "i32", kind="arange").dense().tolist() == [[0, 1], [2, 3]]


@pytest.mark.parametrize("exponent", [0, 0.5, 1, 1.05, 3])
def test_zipf_follows_its_law_for_any_exponent(exponent):
    high = 10**6
    ids = generated((200_000,), "i32", kind="zipf", exponent=exponent, high=high).dense()
    law = np.cumsum(np.arange(1, high + 1.0) ** -exponent)
    assert 0 <= ids.min() <= ids.max() < high
    for edge in (0, 9, 20_000, 500_000):
        assert (ids <= edge).mean() == pytest.approx(law[edge] / law[-1], abs=0.005)


def test_whole_fills_keep_all_their_bits_or_are_refused():
    assert generated((1,), "i64", kind="constant", value=2**53 + 1).dense()[0] == 2**53 + 1
    assert "too wide" in refusal(generated, (1,), "i64", low=-(2**63), high=2**63 - 1)


def test_repeats_come_close_in_time():
    ids = generated(
        (50_000,), "i32", kind="zipf", exponent=0, high=10**9, repeat=0.4, window=8
    ).dense()
    recent = np.any([ids[8:] == ids[8 - back : -back] for back in range(1, 9)], axis=0)
    assert recent.mean() == pytest.approx(0.4, abs=0.01)


def test_a_patch_of_a_patch_keeps_both():
    first = Patched(Zeros(TensorType((5, 1), "f32")), np.array([1, 3]), np.float32([[1], [3]]))
    second = Patched(first, np.array([0, 3]), np.float32([[7], [9]]))
    assert second.dense().ravel().tolist() == [7, 1, 0, 9, 0]


def placed(shape, dtype="bf16", **memory):
    type = TensorType(shape, dtype)
    on_one_chip = Placement.over_all_chips((1,), None)
    return Tensor(type, on_one_chip, lay_out(type, Memory.parse(memory), BUFFERS), "t", 0)


def test_interleaved_pages_go_round_the_channels():
    assert placed((64, 96), "bfp4").tiles[1, 2].tolist() == [5 % 4, 5 // 4 * 576, 576]
    # A 40 B row takes a 64 B place.
    assert placed((10, 20), pages="rows").region(np.array([9])).tolist() == [[1, 2 * 64, 40]]


def test_shards_follow_the_orientation():
    assert placed((128, 32), layout="height_sharded").layout.holders == (100, 101, 102, 103)
    by_columns = placed((128, 32), layout="height_sharded", orientation="column_major")
    assert by_columns.layout.holders == (100, 103, 101, 104)
    blocks = placed((96, 128), layout="block_sharded", orientation="column_major")
    assert blocks.tiles[2, 3].tolist() == [
        100 + 3 + 2,
        2048,
        2048,
    ]  # block (2, 1) is on core (2, 1)


@given(
    st.lists(st.integers(1, 100), min_size=1, max_size=3),
    st.sampled_from(["interleaved", "height_sharded", "width_sharded", "block_sharded"]),
    st.sampled_from(["dram", "l1"]),
    st.sampled_from(["tiles", "rows"]),
)
def test_pages_never_overlap_and_stay_within_their_allocation(shape, layout, buffer, pages):
    tensor = placed(tuple(shape), layout=layout, buffer=buffer, pages=pages)
    found = tensor.region(np.arange(tensor.type.rows))
    holder, start, size = found[np.lexsort((found[:, 1], found[:, 0]))].T
    assert ((holder[1:] != holder[:-1]) | (start[1:] >= (start + size)[:-1])).all()
    assert (start + size).max() <= tensor.layout.bytes_per_holder
    assert size.sum() == 2 * np.prod(tensor.layout.padded_shape)


def test_runs_of_pages_join_up_to_a_limit():
    pages = requests([0, 0, 0, 0, 1], [0, 10, 20, 40, 50], 10)
    assert joined(pages, 2).tolist() == [[0, 0, 20], [0, 20, 10], [0, 40, 10], [1, 50, 10]]


@pytest.mark.parametrize(
    ("memory", "words"),
    [
        ({"layout": "width_sharded", "shards": 7}, "use at most 6"),
        ({"layout": "width_sharded", "shard_shape": [64, 40]}, "use a width of 64"),
        ({"layout": "width_sharded", "shard_shape": [32, 64]}, "use a height of 64"),
        ({"layout": "block_sharded", "grid": [4, 1]}, "use at most [3, 2]"),
        ({"layout": "interleaved", "shards": 2}, "has no shards"),
    ],
)
def test_impossible_shards_are_refused_with_a_size_that_works(memory, words):
    assert words in refusal(placed, (64, 256), **memory)
