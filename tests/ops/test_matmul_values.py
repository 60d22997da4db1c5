import math
from itertools import product

import numpy as np
import pytest

from support import assert_matches, load_case, refusal, run_op, small_integers

LINALG_CASES = """
    batch_f32_shared_rhs bf16_bf16 bf16_f32 f16_f32 f32_broadcast_lhs f32_default f32_i32_signed
    f32_nan_inf f32_transpose_lhs f32_transpose_out f32_transpose_rhs_square i32_overflow
    i32_broadcast_rhs_transpose_lhs i8_f32_unsigned_generic i8_i32_signed i8_i32_unsigned
    i8_i8_overflow memref_i8_f32_signed
"""


def matmul(a, b, hardware="reference", dtypes=None, data=None, **keys):
    arrays = {"a": a, "b": b} | (data or {})
    tensors = {name: {"dtype": dtype} for name, dtype in zip(arrays, dtypes or (), strict=False)}
    return run_op(
        {"op": "matmul", "lhs": "a", "rhs": "b"} | keys, hardware, tensors=tensors, data=arrays
    )


@pytest.mark.parametrize("name", LINALG_CASES.split())
def test_linalg_goldens(reference_data, name):
    case = load_case(reference_data / f"golden/linalg/{name}.npz")
    result = matmul(
        case["lhs"],
        case["rhs"],
        dtypes=[case[f"{operand}_type"] for operand in ("lhs", "rhs", "out")],
        data={"c": case["init"]},
        init="c",
        indexing_maps=[case[f"{operand}_map"] for operand in ("lhs", "rhs", "out")],
        cast=case["cast"],
        in_place=case["form"] == "memref",
    )
    assert_matches(result.outputs["y"], case)
    assert result.ops["y"].error.nonfinite_mismatches == 0
    if name == "bf16_bf16":  # its bound is loose, but rounding once gives exactly IREE's answer
        np.testing.assert_array_equal(result.outputs["y"], case["expected"])


PLAIN_MAPS = product(("mk", "km", "k"), ("kn", "nk", "k"), ("mn", "nm"))
BATCH_MAPS = product(("bmk", "bkm", "mk", "bk", "k"), ("bkn", "bnk", "kn", "bk", "k"), ("bmn",))


@pytest.mark.parametrize("maps", [*PLAIN_MAPS, *BATCH_MAPS], ids="-".join)
def test_every_combination_of_maps_agrees_with_einsum(maps):
    sizes = {"b": 3, "m": 37, "n": 70, "k": 45}
    a, b, c = (small_integers(seed, *map(sizes.get, loops)) for seed, loops in enumerate(maps))
    result = matmul(a, b, data={"c": c}, init="c", indexing_maps="{},{}->{}".format(*maps))
    expected = c + np.einsum("{0},{1},{2}->{2}".format(*maps), a, b, np.ones_like(c))
    np.testing.assert_array_equal(result.outputs["y"], expected)
    assert result.ops["y"].error.max_abs == 0


def affine(*results, loops="m, n, k"):
    return [f"affine_map<({loops}) -> ({result})>" for result in results]


@pytest.mark.parametrize(
    "maps",
    [
        *["m,kn->mn", "mk,n->mn", "nk,kn->mn", "mk,km->mn", "mm,kn->mn", "mkk,kn->mn", "mk,kn->mm"],
        *["mk,kn->m", "mk,kn->", "mk,kn->mnk", ",kn->mn", "km,kn->bmn", "bmk,nk->bmn"],
        *["bm,bkn->bmn", "mbk,bkn->bmn", "bmk,bkn->bnm", "bmk,bkn->mn"],
        affine("m, k", "k, n", "m, n", loops="m, k, n"),
        affine("0, k", "k, n", "m, n"),
        affine("m + k, k", "k, n", "m, n"),
        affine("m, k", "k, n"),
        affine("m, k", "k, n", "m, n", loops="m, n, k, l"),
        ["affine_map<(m, n, k)[s] -> (m, k)>", *affine("k, n", "m, n")],
        [1, 2, 3],
        [],
    ],
    ids=str,
)
def test_maps_that_are_no_matmul_are_refused(maps):
    assert "indexing_maps" in refusal(matmul, np.ones((3, 7)), np.ones((7, 5)), indexing_maps=maps)


@pytest.mark.parametrize(
    ("a", "b", "c", "keys", "blamed"),
    [
        ((3, 7), (6, 5), (3, 5), {}, "rhs"),
        ((3, 7), (7, 5), (3, 4), {}, "init"),
        ((7, 3), (7, 5), (3, 5), {}, "rhs"),
        ((1, 7), (7, 5), (3, 5), {}, "init"),
        ((7,), (7, 5), (3, 5), {}, "init"),
        ((2, 3, 7), (7, 5), (3, 5), {}, "init"),
        ((3, 7), (7, 5), (3, 5), {"indexing_maps": "k,kn->mn"}, "lhs"),
        ((7,), (7, 5), (3, 5), {"indexing_maps": "k,kn->mn", "init": None}, "indexing_maps"),
        ((3, 7), (7, 5), (3, 5), {"dtype": "f32"}, "dtype"),
        ((3, 3), (3, 3), (3, 3), {"init": "a", "in_place": True}, "init"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(a, b, c, keys, blamed):
    keys = {"init": "c", "dtypes": ["f64"] * 3} | keys
    assert f"ops.y.{blamed}:" in refusal(
        matmul, np.ones(a), np.ones(b), data={"c": np.ones(c)}, **keys
    )


@pytest.mark.parametrize(("cast", "expected"), [("cast_signed", -120), ("cast_unsigned", 648)])
def test_the_cast_decides_how_bytes_are_read(cast, expected):
    a, b, c = np.int8([[-1, -128]]), np.int8([[2], [1]]), np.int32([[10]])
    assert matmul(a, b, data={"c": c}, init="c", cast=cast).outputs["y"].item() == expected


def test_64_bit_integers_wrap_exactly():
    a, b = np.int64([[2**62 + 1, 3]]), np.int64([[6], [5]])
    result = matmul(a, b)
    assert result.outputs["y"].item() == ((2**62 + 1) * 6 + 15 + 2**63) % 2**64 - 2**63
    assert result.ops["y"].error.max_abs == 0


@pytest.mark.parametrize(
    ("value", "cast"), [(np.nan, "signed"), (5e9, "unsigned"), (-1.5, "unsigned")]
)
def test_a_float_with_no_integer_value_is_refused(value, cast):
    assert "ops.y.lhs" in refusal(
        matmul, np.float32([[value]]), np.float32([[1]]), dtype="i32", cast=cast
    )


def test_an_empty_reduction_leaves_init_as_it_was():
    init = small_integers(0, 3, 5)
    result = matmul(np.ones((3, 0)), np.ones((0, 5)), data={"c": init}, init="c")
    np.testing.assert_array_equal(result.outputs["y"], init)


def test_leading_axes_of_one_are_kept():
    assert matmul(np.ones((1, 1, 3, 7)), np.ones((1, 1, 7, 5))).outputs["y"].shape == (1, 1, 3, 5)


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


@pytest.mark.parametrize(
    ("kind", "params", "function"),
    [
        ("relu", [], lambda x: max(x, 0)),
        ("relu6", [], lambda x: min(max(x, 0), 6)),
        ("relu6", [2], lambda x: min(max(x, 0), 2)),
        ("silu", [], lambda x: x * sigmoid(x)),
        ("gelu", [], lambda x: x / 2 * (1 + math.erf(x / math.sqrt(2)))),
        ("gelu_tanh", [], lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
        ("tanh", [], math.tanh),
        ("sigmoid", [], sigmoid),
        ("hardsigmoid", [], lambda x: min(max(x + 3, 0), 6) / 6),
        ("hardtanh", [-2, 3], lambda x: min(max(x, -2), 3)),
        ("softplus", [2, 4], lambda x: x if 2 * x > 4 else math.log(1 + math.exp(2 * x)) / 2),
        ("selu", [2, 3], lambda x: 3 * (x if x > 0 else 2 * (math.exp(x) - 1))),
    ],
)
def test_an_activation_follows_the_bias(kind, params, function):
    x = np.linspace(-8, 8, 33, dtype=np.float32)
    program = {"fused_activation": {"kind": kind, "params": params}}
    result = matmul(
        np.float32([[1]]), x[None] - 1, data={"c": np.ones_like(x)}, bias="c", program=program
    )
    np.testing.assert_allclose(result.outputs["y"][0], list(map(function, x.tolist())), atol=1e-5)


def test_sigmoids_half_tile_mode_leaves_the_other_half_and_shows_as_error():
    program = {"fused_activation": {"kind": "sigmoid", "params": [2]}}
    result = matmul(np.float32([[1]]), np.zeros((1, 32), np.float32), program=program)
    assert result.outputs["y"][0].tolist() == [0.5] * 16 + [0] * 16
    assert result.ops["y"].error.max_abs == 0.5


def test_an_integer_times_a_float_is_a_float():
    assert matmul(np.int8([[3]]), np.float32([[0.5]])).outputs["y"].item() == 1.5


@pytest.mark.parametrize(("m", "k"), [(64, 0), (0, 64)])
def test_empty_batches_run_on_several_chips(m, k):
    output = matmul(np.ones((4, m, k)), np.ones((4, k, 64)), {"chips": 2}).outputs["y"]
    np.testing.assert_array_equal(output, np.zeros((4, m, 64)))
