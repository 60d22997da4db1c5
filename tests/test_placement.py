"""How a tensor is spread over a mesh of chips."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shardsim.tensors.placement import Placement, Shard


@st.composite
def placed(draw):
    shape = tuple(draw(st.lists(st.integers(1, 7), min_size=1, max_size=4)))
    mesh = tuple(draw(st.lists(st.integers(1, 3), min_size=1, max_size=3)))
    shards = st.builds(Shard, st.integers(0, len(shape) - 1)) | st.none()
    return shape, Placement(mesh, tuple(draw(shards) for _ in mesh))


def numbered(shape):
    return np.arange(math.prod(shape)).reshape(shape)


def part_by_numpy(shape, placement, chip):
    """Returns a chip's part as a matrix, with -1 wherever the tensor does not fill it."""
    part = numbered(shape)
    coordinates = np.unravel_index(chip, placement.mesh, order="F")
    for axis, length in enumerate(shape):
        index, count = 0, 1
        for shard, at, chips in zip(placement.shards, coordinates, placement.mesh, strict=True):
            if shard == Shard(axis):
                index, count = index + at * count, count * chips
        padding = [(0, -length % count if each == axis else 0) for each in range(len(shape))]
        part = np.split(np.pad(part, padding, constant_values=-1), count, axis)[index]
    assert part.shape == placement.part_shape(shape)
    return part.reshape(-1, part.shape[-1])


@given(placed())
def test_each_chip_holds_one_block(case):
    shape, placement = case
    whole = numbered(shape).reshape(-1, shape[-1])
    for chip in range(placement.chips):
        part = part_by_numpy(shape, placement, chip)
        rows, columns = placement.to_whole(shape, chip, np.arange(len(part)), range(part.shape[1]))
        np.testing.assert_array_equal(whole[rows][:, list(columns)].ravel(), part[part >= 0])


@given(placed(), st.data())
def test_a_chip_finds_each_value_once_and_at_home_if_it_can(case, data):
    shape, placement = case
    whole = numbered(shape).reshape(-1, shape[-1])
    chip = data.draw(st.integers(0, placement.chips - 1))
    rows = np.array(sorted(data.draw(st.sets(st.integers(0, len(whole) - 1), min_size=1))))
    columns = range(data.draw(st.integers(0, shape[-1] - 1)), shape[-1])
    own, found = part_by_numpy(shape, placement, chip), []
    for ahead, part_rows, part_columns in placement.to_parts(shape, chip, rows, columns):
        part = part_by_numpy(shape, placement, (chip + ahead) % placement.chips)
        values = part[part_rows][:, list(part_columns)].ravel()
        assert (np.isin(values, own) == (ahead == 0)).all()
        found += values.tolist()
    assert sorted(found) == whole[rows][:, list(columns)].ravel().tolist()


def test_chips_take_turns_at_runs_of_rows():
    placement = Placement.over_all_chips((2,), Shard(0, run=2))
    rows, _ = placement.to_whole((8, 3), 1, np.arange(4), range(3))
    assert rows.tolist() == [2, 3, 6, 7]
    parts = placement.to_parts((8, 3), 1, np.array([1, 4, 7]), range(3))
    assert {ahead: own.tolist() for ahead, own, _ in parts} == {0: [3], 1: [1, 2]}


def test_one_chip_along_an_axis_cuts_nothing():
    assert Placement((1, 2), (Shard(0), None)).cuts == {}
    assert Placement((1, 2), (Shard(1), Shard(0))).cuts == Placement((2,), (Shard(0),)).cuts
