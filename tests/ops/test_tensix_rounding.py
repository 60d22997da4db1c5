import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsim
from shardsim.tensors import rounding
from shardsim.tensors.dtypes import convert
from support import run_op

FIDELITIES = ["lofi", "hifi2", "hifi3", "hifi4"]


def run(a, b, k_step=1, operands="bf16", bias=None, init=None, **keys):
    extras = {name: v for name, v in {"bias": bias, "init": init}.items() if v is not None}
    data = {name: np.float32(values) for name, values in ({"a": a, "b": b} | extras).items()}
    op = {"op": "matmul", "lhs": "a", "rhs": "b"} | {name: name for name in extras}
    program = {"kind": "mcast_1d", "in0_block_w": k_step}
    tensors = {name: {"dtype": operands} for name in data}
    return run_op(op | {"program": program} | keys, "wormhole_n150", tensors=tensors, data=data)


def output(*arguments, **keys):
    return run(*arguments, **keys).outputs["y"].astype(np.float64)


def total(terms, depth, **keys):
    """Returns a core's sum of `terms`, a dictionary from a place along K to its product."""
    weights = np.zeros((depth, 1))
    weights[list(terms), 0] = list(terms.values())
    return output(np.ones((1, depth)), weights, **keys).item()


LHS_LOW, RHS_LOW = 2.0**-7, 2.0**-5  # the first bits that a first pass leaves out


@pytest.mark.parametrize(
    ("fidelity", "expected"),
    [
        ("lofi", 1),
        ("hifi2", 1 + RHS_LOW),
        ("hifi3", 1 + RHS_LOW + LHS_LOW),
        ("hifi4", (1 + RHS_LOW) * (1 + LHS_LOW)),
    ],
)
def test_each_fidelity_adds_one_partial_product(fidelity, expected):
    result = run([[1 + LHS_LOW]], [[1 + RHS_LOW]], fidelity=fidelity, dtype="f32")
    assert result.outputs["y"].item() == expected
    assert result.ops["y"].error.max_abs == (1 + RHS_LOW) * (1 + LHS_LOW) - expected


# From 512 to 1024, bf16 values are 4 apart, and those of the adder and a source register 0.5.


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({0: 512, 13: 1, 14: 1, 15: 1}, 516),  # 515 is rounded once
        ({0: 512, 15: 1, 16: 1, 32: 1}, 512),  # each 1 comes alone, and is lost
        ({0: 512, 16: 2, 32: 2}, 520),  # two ties, both away from zero
        ({0: -512, 16: -2, 32: -2}, -520),
        ({0: 512, 16: 1.75}, 516),  # the adder makes 514 of it, which is a tie
        ({0: 512, 16: 1.625}, 512),
    ],
)
def test_a_bf16_dest_is_rounded_after_every_16_products(terms, expected):
    assert total(terms, 64, k_step=2) == expected


def test_a_pass_covers_a_tile_before_the_next_pass_starts():
    # 33 is a high part of 32 and a low part of 1, which is lost only if it comes after 512.
    assert total({0: 33, 16: 512, 17: 1}, 32, fidelity="hifi2") == 544
    assert total({0: 33, 32: 512, 33: 1}, 64, fidelity="hifi2", k_step=2) == 548


@pytest.mark.parametrize(
    ("terms", "keys", "expected"),
    [
        ({0: 512, 32: 2}, {}, 512),  # the packer's ties go to even
        ({0: 512, 1: 4, 32: 2}, {}, 520),
        ({0: 512, 32: 2}, {"packer_l1_acc": False}, 516),
        ({0: 512, 96: 2}, {}, 516),  # the last step reloads the sum
        ({0: 512, 96: 2}, {"bias": [0]}, 512),  # unless a bias follows
        ({0: 512, 32: 1.5, 48: 1.5}, {}, 516),  # a step's products add up before they meet the sum
        ({0: 512, 32: 1.5, 48: 1.5}, {"packer_l1_acc": False}, 512),
        ({0: 512, 32: 64, 64: 64}, {"dtype": "bfp4"}, 640),
        ({0: 512, 32: 64, 64: 64}, {"dtype": "bfp4", "packer_l1_acc": False}, 512),
    ],
)
def test_sums_between_steps_are_added_in_l1_or_reloaded(terms, keys, expected):
    assert total(terms, 128, **keys) == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"k_step": 4}, 513.5),  # nothing is reloaded
        ({}, 512.375),  # three reloads each cut 0.375 off
        ({"packer_l1_acc": True}, 513.375),  # one reload cuts 513.125 to 513
        ({"k_step": 4, "bias": [0.25]}, 513.75),
    ],
)
def test_a_reloaded_f32_sum_keeps_10_fraction_bits(keys, expected):
    terms = {0: 512} | dict.fromkeys([1, 32, 64, 96], 0.375)
    assert total(terms, 128, dtype="f32", **keys) == expected


def test_an_f32_sum_is_cut_on_its_way_to_the_bias():
    assert total({0: 512, 1: 0.375}, 32, dtype="f32", bias=[1]) == 513


def test_an_f32_init_is_cut_like_a_reloaded_sum():
    assert total({0: 1}, 32, operands="f32", init=[[512.875]]) == 513.5


@pytest.mark.parametrize("fp32_acc", [False, True])
@pytest.mark.parametrize("fidelity", FIDELITIES)
def test_infinity_and_nan_reach_only_their_own_sums(fidelity, fp32_acc):
    a, b = np.ones((3, 128)), np.ones((128, 3))
    a[0, 40], a[1, 40], b[70, 0] = np.inf, np.nan, -np.inf
    np.testing.assert_array_equal(
        output(a, b, fidelity=fidelity, fp32_acc=fp32_acc, bias=np.zeros(3)),
        [[np.nan, np.inf, np.inf], [np.nan] * 3, [-np.inf, 128, 128]],
    )


def test_a_nan_stays_one_when_added_in_l1():
    nans = np.array([0x7FFFFFFF, 0xFFFFFFFF, 0x7FC00000], np.uint32).view(np.float32)
    assert np.isnan(rounding.add_in_bf16(np.ones(3), nans)).all()


def test_a_long_sum_of_ones_overshoots_as_on_a_card(reference_data):
    # Past 4096, each 16 is a tie and counts as 32, and there are 128 more of them.
    result = shardsim.simulate(reference_data / "cases/sum-of-ones.yaml")
    assert (result.outputs["c"] == 8192).all()


@pytest.mark.parametrize(("k_step", "expected"), [(16, 0.97), (2, 10.2)])
def test_each_reload_loses_half_a_unit_on_average(reference_data, k_step, expected):
    # The sums grow evenly to 1024. Half a unit is 1/4 above 512, 1/8 above 256, and so on. Adding
    # that up over the 7 or 63 reloads, less the last, which both runs make, gives the loss.
    program = {"ops.c.program": {"kind": "mcast_2d", "in0_block_w": k_step}}
    reloaded, added = (
        shardsim.simulate(
            reference_data / "cases/reloaded-sums.yaml",
            overrides=program | {"ops.c.packer_l1_acc": flag},
        ).outputs["c"]
        for flag in (False, True)
    )
    assert np.mean(np.float64(added) - np.float64(reloaded)) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("depth", "keys", "reported"),
    [
        (2048, {}, 0.95),  # tt-metal issue 32584
        (128256, {"operands": "f32", "fidelity": "hifi4"}, 0.66),  # tt-metal issue 19630
    ],
)
def test_long_positive_sums_correlate_about_as_badly_as_on_a_card(depth, keys, reported):
    random = np.random.default_rng(0)
    result = run(
        random.random((32, depth)), random.random((depth, 32)), 2, **{"fidelity": "hifi2"} | keys
    )
    assert 1 - result.ops["y"].error.correlation == pytest.approx(1 - reported, rel=0.5)


# A scalar model of a core, in float64, which holds these sums exactly. With `aligns`, it also has
# the alignments of the chip's adder, which Shardsim leaves out.


def power(x):
    """Returns the largest power of two that is no larger than the magnitude, or 0 for 0."""
    return 2.0 ** (math.frexp(x)[1] - 1) if x else 0.0


def ties_away(x):
    return math.floor(abs(x) + 0.5) * (1 if x > 0 else -1)


def ties_up(x):
    return math.floor(x + 0.5)


def keep(x, fraction_bits, to_whole=math.trunc, scale=None):
    """Rounds to so many bits after the leading one of `scale`, which defaults to `x`."""
    unit = power(scale or x) / 2**fraction_bits
    return to_whole(x / unit) * unit if x else x


def part(x, high_bits, all_bits, is_low):
    return keep(x, all_bits) - keep(x, high_bits) if is_low else keep(x, high_bits)


def into_dest(x, fp32_acc):
    return keep(x, 23, ties_away) if fp32_acc else keep(keep(x, 10, ties_away), 7, ties_away)


def mvmul(dest, pairs, phase, fp32_acc, aligns):
    lhs_low, rhs_low = divmod(phase, 2)
    products = [part(a, 6, 10, lhs_low) * part(b, 4, 9, rhs_low) for a, b in pairs]
    if not aligns:
        return into_dest(dest + sum(products), fp32_acc)
    scales = [power(a) * power(b) / 2 ** (7 * lhs_low + 5 * rhs_low) for a, b in pairs]
    sums = [
        sum(keep(product, 10, ties_away, max(scales[group])) for product in products[group])
        for group in (slice(8), slice(8, 16))
    ]
    bits, scale = 23 if fp32_acc else 10, max(power(dest), *scales)
    exact = keep(dest, bits, ties_away, scale) + sum(keep(x, bits, ties_up, scale) for x in sums)
    return keep(exact, 23 if fp32_acc else 7, ties_away)


def core(row, column, bias, k_step, fidelity, fp32_acc, packer_l1_acc, aligns=False):
    pairs = [(float(a), float(b)) for a, b in zip(row, column, strict=True)]
    tiles = [pairs[at : at + 32] for at in range(0, len(pairs), 32)]
    l1 = 0.0
    for first in range(0, len(tiles), k_step):
        ends_in_dest = first + k_step >= len(tiles) and bias is None
        adds = packer_l1_acc and not ends_in_dest
        dest = 0.0 if adds else keep(l1, 10)
        for tile in tiles[first : first + k_step]:
            for phase in range(FIDELITIES.index(fidelity) + 1):
                for face in filter(None, (tile[:16], tile[16:])):
                    dest = mvmul(dest, face, phase, fp32_acc, aligns)
        l1 = keep(l1 + dest, 23 if fp32_acc else 7, round) if adds else dest
    return l1 if bias is None else into_dest(keep(l1, 10) + bias, fp32_acc)


@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(1, 40), st.integers(0, 31), st.integers(1, 70)),
    steps=st.integers(1, 4),
    bias=st.sampled_from([None, 0.375, -37.0]),
    keys=st.fixed_dictionaries(
        {
            "k_step": st.integers(1, 3),
            "fidelity": st.sampled_from(FIDELITIES),
            "fp32_acc": st.booleans(),
            "packer_l1_acc": st.booleans(),
        }
    ),
)
def test_values_equal_those_of_a_scalar_model(seed, shape, steps, bias, keys):
    (m, padding, n), random = shape, np.random.default_rng(seed)
    depth = 32 * steps * keys["k_step"] - padding
    # These fill both parts of each operand, but keep sums exact in f32, whatever their order.
    a = random.integers(-511, 512, (m, depth)) / 256
    b = random.integers(-127, 128, (depth, n)) / 64
    biases = None if bias is None else np.full(n, bias)
    got = output(a, b, operands="f32", bias=biases, dtype="f32", **keys)
    for i, j in [(0, 0), (m // 2, n // 2), (m - 1, n - 1)]:
        assert got[i, j] == core(a[i], b[:, j], bias, **keys)


def test_a_block_wider_than_a_strip_has_the_same_sums():
    random = np.random.default_rng(0)
    a, b = random.integers(-99, 99, (2, 50)), random.integers(-99, 99, (50, 600))
    keys = {"k_step": 1, "fidelity": "hifi2", "fp32_acc": False, "packer_l1_acc": False}
    got = output(a, b, program={"kind": "mcast_1d", "in0_block_w": 1, "per_core_n": 19}, **keys)
    for j in (0, 255, 256, 511, 512, 599):
        assert got[1, j] == core(a[1], b[:, j], None, **keys)


def relative_errors(**keys):
    """Returns Shardsim's error on normal values, and that of a core with every alignment."""
    random = np.random.default_rng(0)
    a, b = (convert(random.normal(size=size), "bf16") for size in [(10, 256), (256, 10)])
    exact = a.astype(np.float64) @ b.astype(np.float64)
    keys |= {"k_step": 8, "packer_l1_acc": False}
    aligned = [[core(row, column, None, aligns=True, **keys) for column in b.T] for row in a]
    ours = output(a, b, dtype="f32", **keys)
    return [np.linalg.norm(sums - exact) / np.linalg.norm(exact) for sums in (ours, aligned)]


def test_leaving_out_the_alignments_hardly_changes_the_error_of_a_bf16_dest():
    ours, aligned = relative_errors(fidelity="hifi2", fp32_acc=False)
    assert ours == pytest.approx(aligned, rel=0.2)  # 100 sums give each error to about 10%


def test_the_alignments_are_a_known_gap_for_whole_products_in_f32():
    ours, aligned = relative_errors(fidelity="hifi4", fp32_acc=True)
    assert ours < 2**-20
    assert 2**-13 < aligned < 2**-11  # each product is rounded at 2^-10 of the largest
