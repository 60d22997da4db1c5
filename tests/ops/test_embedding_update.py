import math

import numpy as np
import pytest

import shardsim
from support import assert_matches, load_case, refusal, small_integers

W, G, RATE = 0.5, 3.0, 0.1  # row 1 is looked up by two samples, whose gradients are 1 and 2


def update(optimizer, steps=1, hardware=None, rows=4, **keys):
    step = {
        "op": "embedding_update",
        "lookup": "bag",
        "grad": "grad",
        "optimizer": optimizer,
    } | keys
    workload = {
        "tensors": {
            "grad": {},
            "t": {"shape": [rows, 8], "fill": {"kind": "constant", "value": W}},
        },
        "ops": {"bag": {"op": "embedding_bag", "table": "t", "ids": "ids"}}
        | {f"step{n}": step for n in range(steps)},
    }
    return shardsim.simulate(
        workload, hardware, tensors={"ids": [[1], [1]], "grad": np.float32([[1] * 8, [2] * 8])}
    )


def ftrl(l1=0.0, l2=0.0, beta=0.0):
    root = math.sqrt(0.1 + G * G)
    z = G - (root - math.sqrt(0.1)) * W / RATE
    return (max(min(z, l1), -l1) - z) / ((root + beta) / RATE + 2 * l2)


@pytest.mark.parametrize(
    ("optimizer", "slots", "expected"),
    [
        ({"kind": "sgd"}, 0, W - RATE * G),
        ({"kind": "sgd", "clip_weight_min": 0.3}, 0, 0.3),
        ({"kind": "adagrad"}, 1, W - RATE * G / math.sqrt(0.1 + G * G)),
        ({"kind": "adagrad", "initial_accumulator_value": 16}, 1, W - RATE * G / 5),
        (
            {"kind": "adam", "beta1": 0.5, "beta2": 0.75, "epsilon": 2},
            2,
            W - RATE * 1.5 / (1.5 + 2),
        ),
        (
            {
                "kind": "adam",
                "beta1": 0.5,
                "beta2": 0.75,
                "epsilon": 2,
                "use_sum_inside_sqrt": True,
            },
            2,
            W - RATE * 1.5 / 2.5,
        ),
        ({"kind": "ftrl"}, 2, ftrl()),
        ({"kind": "ftrl", "l1": 2, "l2": 3, "beta": 1}, 2, ftrl(2, 3, 1)),
        (
            {"kind": "ftrl", "l1": 2, "l2": 3, "beta": 1, "multiply_linear_by_learning_rate": True},
            2,
            ftrl(2, 3, 1),
        ),
        ({"kind": "ftrl", "l1": 100}, 2, 0),
    ],
)
def test_an_optimizer_steps_once_on_the_summed_gradient_of_touched_rows(optimizer, slots, expected):
    result = update(optimizer | {"learning_rate": RATE})
    assert result.outputs["step0"][:, 0].tolist() == pytest.approx([W, expected, W, W], rel=1e-5)
    assert result.ops["step0"].dram_write_bytes == (1 + slots) * 8 * 4


def test_a_second_step_sees_the_first_ones_weights_and_slots():
    outputs = update({"kind": "adagrad", "learning_rate": RATE}, steps=2).outputs
    moved = sum(RATE * G / math.sqrt(0.1 + n * G * G) for n in (1, 2))
    assert outputs["step1"][1, 0] == pytest.approx(W - moved)
    assert outputs["step1.accumulator"][:2, 0].tolist() == pytest.approx([0.1, 0.1 + 2 * G * G])


def test_a_huge_table_is_returned_as_its_changed_rows():
    outputs = update({"kind": "sgd", "learning_rate": RATE}, rows=500_000_000).outputs
    assert outputs["step0.rows"].tolist() == [1]
    assert outputs["step0.values"].ravel().tolist() == pytest.approx([W - RATE * G] * 8)


def test_the_gradient_of_a_mean_bag_with_padding(reference_data):
    case = load_case(reference_data / "golden/embedding_backward/bag_mean_padding.npz")
    bag = {"op": "embedding_bag", "table": "t", "ids": "indices", "offsets": "offsets"}
    bag |= {"combiner": case["mode"], "padding_idx": case["padding_idx"]}
    step = {
        "op": "embedding_update",
        "lookup": "bag",
        "grad": "grad_output",
        "optimizer": {"kind": "sgd", "learning_rate": -1},
    }
    data = {key: case[key] for key in ("indices", "offsets", "grad_output")} | {
        "t": 0 * case["expected"]
    }
    assert_matches(
        shardsim.simulate({"ops": {"bag": bag, "y": step}}, tensors=data).outputs["y"], case
    )


@pytest.mark.parametrize("side_by_side", [False, True])
@pytest.mark.parametrize(("chips", "scratchpad"), [(1, "8 MiB"), (3, "4 KiB")])
def test_features_that_share_a_table_add_their_gradients(side_by_side, chips, scratchpad):
    ids = {
        name: np.random.default_rng(n).integers(500, size=(100, 3)) for n, name in enumerate("abc")
    }
    tables = {"a": "t", "b": "u", "c": "t"}
    grads = {f"g{name}": small_integers(n, 100, 8) for n, name in enumerate("abc")}
    bag = {"op": "embedding_bag", "features": {n: {"table": tables[n], "ids": n} for n in ids}}
    step = {
        "op": "embedding_update",
        "lookup": "bag",
        "optimizer": {"kind": "sgd", "learning_rate": -1},
    }
    step["grad"] = "g" if side_by_side else {name: f"g{name}" for name in ids}
    data = ids | ({"g": np.hstack(list(grads.values()))} if side_by_side else grads)
    expected = {name: np.zeros((500, 8), np.float32) for name in "tu"}
    hardware = {"chips": chips, "sparse_cores": {"count": 2, "scratchpad_bytes": scratchpad}}
    result = shardsim.simulate(
        {"ops": {"bag": bag, "y": step}},
        hardware,
        tensors=data | {n: t.copy() for n, t in expected.items()},
    )
    for name in ids:
        np.add.at(expected[tables[name]], ids[name], grads[f"g{name}"][:, None])
    for name in "tu":
        np.testing.assert_array_equal(result.outputs[f"y.{name}"], expected[name])
    touched = len(np.unique([ids["a"], ids["c"]])) + len(np.unique(ids["b"]))
    assert result.ops["y"].dram_write_bytes == touched * 8 * 4


@pytest.mark.parametrize(
    ("optimizer", "keys", "words"),
    [
        ("sgd", {"lookup": "bog"}, "did you mean 'bag'"),
        ("sgd", {"grad": "t"}, "use shape [2, 8]"),
        ({"kind": "sgd", "beta1": 0.5}, {}, "use kind: adam"),
        ({"kind": "ftrl", "learning_rate": 0}, {}, "divides by it"),
    ],
)
def test_bad_updates_are_refused(optimizer, keys, words):
    assert words in refusal(update, optimizer, **keys)


def test_a_declared_slot_without_values_starts_at_its_initial_value():
    declared = {"tensors": {"t.accumulator": {"memory": "dram"}}}
    ops = {"bag": {"op": "embedding_bag", "table": "t", "ids": "ids"}}
    ops["y"] = {"op": "embedding_update", "lookup": "bag", "grad": "g", "optimizer": "adagrad"}
    data = {"t": np.ones((2, 8)), "ids": [[0]], "g": np.ones((1, 8))}
    slot = shardsim.simulate(declared | {"ops": ops}, tensors=data).outputs["y.accumulator"]
    assert slot[:, 0].tolist() == pytest.approx([1.1, 0.1])
