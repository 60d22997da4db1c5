"""`elementwise`, `concat`, `reshard` and `transfer`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import refusal, run_op, run_scripts, script, small_integers

shapes = st.lists(st.sampled_from([1, 2, 5, 33, 70]), min_size=1, max_size=3).filter(
    lambda s: np.prod(s) < 20_000
)
memories = st.fixed_dictionaries(
    {
        "buffer": st.sampled_from(["dram", "l1"]),
        "layout": st.sampled_from(
            ["interleaved", "height_sharded", "width_sharded", "block_sharded"]
        ),
        "pages": st.sampled_from(["tiles", "rows"]),
    }
)
machines = st.builds(
    lambda chips: {"chips": chips, "dense_cores": {"grid": [3, 2]}}, st.integers(1, 3)
)


@given(shapes, memories, memories, machines)
def test_a_reshard_keeps_every_value(shape, before, after, hardware):
    x = small_integers(0, *shape)
    result = run_op(
        {"op": "reshard", "input": "x", "memory": after},
        hardware,
        tensors={"x": {"memory": before}},
        data={"x": x},
    )
    np.testing.assert_array_equal(result.outputs["y"], x)
    assert after.items() <= result.report.tensors["y"].memory.items()
    assert result.ops["y"].dram_read_bytes >= x.nbytes * (before["buffer"] == "dram")
    assert result.ops["y"].dram_write_bytes >= x.nbytes * (after["buffer"] == "dram")


@given(shapes, st.integers(0, 2), st.sampled_from([1, 7, 40]), memories, machines)
def test_concat_agrees_with_numpy(shape, axis, length, memory, hardware):
    axis %= len(shape)
    data = {
        "a": small_integers(0, *shape),
        "b": small_integers(1, *shape[:axis], length, *shape[axis + 1 :]),
    }
    result = run_op(
        {"op": "concat", "inputs": ["a", "b", "a"], "axis": axis, "memory": memory},
        hardware,
        data=data,
    )
    np.testing.assert_array_equal(
        result.outputs["y"], np.concatenate([data[n] for n in "aba"], axis)
    )


@given(
    shapes,
    st.data(),
    st.sampled_from([("add", np.add), ("multiply", np.multiply)]),
    memories,
    machines,
)
def test_elementwise_broadcasts_as_numpy_does(shape, data, function, memory, hardware):
    other = [data.draw(st.sampled_from([1, size])) for size in shape][
        data.draw(st.integers(0, len(shape))) :
    ]
    a, b = small_integers(0, *shape), small_integers(1, *other)
    result = run_op(
        {"op": "elementwise", "fn": function[0], "inputs": ["b", "a"], "memory": memory},
        hardware,
        data={"a": a, "b": b},
    )
    np.testing.assert_array_equal(result.outputs["y"], function[1](a, b))
    assert result.ops["y"].error.max_abs == 0


def test_an_activation_takes_the_vector_units_time():
    def run(fn):
        return run_op(
            {"op": "elementwise", "fn": fn, "inputs": "x", "memory": "l1"},
            "wormhole_n150",
            tensors={"x": {"memory": "l1"}},
            data={"x": x},
        )

    x = small_integers(0, 512, 512)
    silu = run("silu")
    np.testing.assert_allclose(silu.outputs["y"], x / (1 + np.exp(-x)), rtol=1e-6)
    assert silu.cycles > max(256 / 64 * 2000, run("relu").cycles)


def test_integers_wrap_and_reshard_converts():
    x = np.int8([100, -100])
    assert run_op({"op": "elementwise", "fn": "add", "inputs": ["x", "x"]}, data={"x": x}).outputs[
        "y"
    ].tolist() == [-56, 56]
    converted = run_op(
        {"op": "reshard", "input": "x", "dtype": "bf16"}, data={"x": np.float32([257])}
    )
    assert (converted.outputs["y"].item(), converted.ops["y"].error.max_abs) == (256, 1)


@pytest.mark.parametrize(
    ("op", "words"),
    [
        ({"op": "elementwise", "fn": "add", "inputs": ["a", "b"]}, "do not broadcast"),
        ({"op": "elementwise", "fn": "add", "inputs": ["a"]}, "give two or more"),
        ({"op": "elementwise", "fn": "relu", "inputs": ["a", "a"]}, "give one"),
        ({"op": "concat", "inputs": ["a", "b"], "axis": 0}, "use shape [2, 3]"),
        ({"op": "concat", "inputs": ["a", "b"], "axis": 2}, "use -2 to 1"),
    ],
)
def test_bad_operands_are_refused(op, words):
    assert words in refusal(run_op, op, tensors={"a": {"shape": [2, 3]}, "b": {"shape": [2, 4]}})


def test_address_patterns_decide_the_row_hits():
    def activates(**pattern):
        read = {"read": {"channel": 0, "bytes": 256, "count": 64} | pattern}
        return run_scripts(script([0, 0], read)).channels["dram[0]"].activates

    assert [
        activates(pattern="same"),
        activates(),
        activates(stride=1024),
        activates(span=2048),
    ] == [1, 16, 64, 2]
    assert activates(pattern="random") == 64


def test_cores_take_their_own_channel_or_all_in_turn():
    def requests(channel):
        read = {"read": {"channel": channel, "bytes": 32, "count": 3}}
        report = run_scripts(script([[0, 0], [1, 0]], read), dram__channels=4)
        return [channel.requests for channel in report.channels.values()]

    assert (requests("own"), requests("all"), requests(3)) == (
        [3, 3, 0, 0],
        [1, 2, 2, 1],
        [0, 0, 0, 6],
    )


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"read": {"bytes": 32}}, "one of channel and cores"),
        ({"read": {"bytes": 32, "channel": 1}}, "use 0 to 0"),
        ({"read": {"bytes": 32, "channel": 0, "port": 1}}, "no such port"),
        ({"read": {"bytes": 32, "channel": 0, "address": "4 GiB"}}, "of a channel that has"),
        ({"read": {"bytes": 32, "channel": 0, "count": 10**12}}, "lower count"),
        ({"write": {"bytes": 32, "cores": [4, 0]}}, "stay within [3, 3]"),
        ({"write": {"bytes": "1 GiB", "cores": [1, 0]}}, "of L1"),
        ({"multicast": {"bytes": 32, "cores": [0, 0]}}, "add loopback"),
        ({"delay": 1, "barrier": True}, "one thing"),
    ],
)
def test_bad_steps_are_refused(step, words):
    assert words in refusal(run_scripts, script([0, 0], step))
