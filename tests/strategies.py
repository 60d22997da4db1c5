"""Hypothesis strategies for tensors and machines, and a check that suits any op."""

import math

import numpy as np
from hypothesis import strategies as st

import shardsim

TRAFFIC = "dram_read_bytes", "dram_write_bytes", "noc_bytes", "chip_link_bytes"
SMALL = {"dense_cores": {"grid": [3, 2]}}


def shapes(least_rank=0):
    """Returns shapes with whole and ragged tiles, and with axes of length 0 and 1."""

    def is_small(shape):
        sizes = [max(size, 1) for size in shape]
        return math.prod(sizes) < 20_000 and math.prod(sizes[:-2]) < 20

    sizes = st.sampled_from([2, 1, 3, 32, 5, 33, 64, 70, 1, 4, 0])
    return st.lists(sizes, min_size=least_rank, max_size=5).filter(is_small)


memories = st.fixed_dictionaries(
    {
        "buffer": st.sampled_from(["dram", "l1"]),
        "layout": st.sampled_from(
            ["interleaved", "height_sharded", "width_sharded", "block_sharded"]
        ),
        "pages": st.sampled_from(["tiles", "rows"]),
    }
)
dtypes = st.sampled_from(["f32", "bf16", "i8", "i32"])
machines = st.sampled_from([1, 2, 3, 4, 8]).map(lambda chips: SMALL | {"chips": chips})


def check_op(op, hardware, tensors, data, expected):
    """Checks an op's values and its own reference, and that replay changes nothing that counts."""
    workload = {"tensors": tensors, "ops": {"y": op}}
    result = shardsim.simulate(workload, hardware, tensors=data)
    assert result.outputs["y"].shape == np.shape(expected)
    np.testing.assert_array_equal(result.outputs["y"], expected)
    assert result.ops["y"].error.max_abs == 0
    if result.report.hardware["chips"] > 1:
        full = shardsim.simulate(workload, hardware, tensors=data, timing_only=True, replay=False)
        for field in *TRAFFIC, "cores_used":
            assert result.ops["y"][field] == full.ops["y"][field]
        assert abs(result.report.cycles - full.report.cycles) <= 0.02 * full.report.cycles
    return result
