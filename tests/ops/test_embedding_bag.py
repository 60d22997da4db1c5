import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsim
from support import refusal, run_op, small_integers

ROW_BYTES = 512


def bag(ids, rows=100_000, hardware=None, timing_only=True, **keys):
    op = {"op": "embedding_bag", "table": "t", "ids": "ids"} | keys
    chip = {"extends": "reference"} | (hardware or {})
    tensors = {"t": {"shape": [rows, 128]}}
    return run_op(op, chip, tensors=tensors, data={"ids": ids}, timing_only=timing_only)


def distinct(samples, size):
    return np.random.default_rng(0).permutation(100_000)[: samples * size].reshape(samples, size)


def test_traffic_follows_unique_ids_and_arithmetic_follows_entries():
    unique, repeated = bag(distinct(256, 32)), bag(np.tile(np.arange(32), (256, 1)))
    rows_saved = 256 * 32 - 4 * 32
    saved_bytes = unique.ops["y"].dram_read_bytes - repeated.ops["y"].dram_read_bytes
    assert saved_bytes == pytest.approx(rows_saved * ROW_BYTES, rel=1e-3)
    assert repeated.ops["y"].tables["t"].dedup_ratio == 64
    assert repeated.cycles < unique.cycles
    work = [
        result.report.cores["sparse[0]"].kernels["vector"]["compute"]
        for result in (unique, repeated)
    ]
    assert work == [64 * 32 / 16 * (2 + 2 + 2 * 128 / 8)] * 2  # dedup, then scale and add


def test_rows_cross_from_owner_to_source():
    ids = distinct(256, 8)
    sources = np.arange(256)[:, None] // 64
    exchanged = sum(
        link.payload_bytes
        for link in bag(ids).report.links.values()
        if (link.network, link.direction) == (1, "eject")
        and link.node[1] == 8  # the sparse cores' row
    )
    assert exchanged == np.count_nonzero(ids % 4 != sources) * (4 + ROW_BYTES)


def test_ids_that_all_have_one_owner_show_as_imbalance():
    even, skewed = (
        bag(distinct(256, 32)).ops["y"],
        bag(distinct(256, 32) * 4, rows=400_000).ops["y"],
    )
    assert (skewed.bottleneck, skewed.tables["t"].imbalance) == ("imbalance", 4)
    assert even.bottleneck != "imbalance"
    assert skewed.cycles > 2 * even.cycles


def test_few_requests_in_flight_make_a_lookup_latency_bound():
    one = {"sparse_cores": {"requests_in_flight": 1, "subcores": 2}}
    op = bag(distinct(64, 16), hardware=one).ops["y"]
    assert op.bottleneck == "latency"
    assert op.time_ns > 64 * 16 / 8 * 80  # each of 8 subcores waits out DRAM's latency for each row


def test_a_small_scratchpad_takes_passes_and_minibatches_for_the_same_values():
    ids = distinct(512, 16)
    roomy = bag(ids, timing_only=False)
    tight = bag(ids, hardware={"sparse_cores": {"scratchpad_bytes": "32 KiB"}}, timing_only=False)
    table = tight.ops["y"].tables["t"]
    assert min(table.passes, table.minibatches) > 1
    assert table.scratchpad_bytes <= 32 * 1024
    assert tight.cycles > roomy.cycles
    np.testing.assert_allclose(tight.outputs["y"], roomy.outputs["y"], atol=1e-5)


def test_limits_too_large_for_the_scratchpad_are_refused():
    limits = {"max_ids_per_partition": 10**6, "max_unique_ids_per_partition": 10**6}
    assert "need 80,000,000 B of scratchpad, and 4,194,304 B" in refusal(
        bag, distinct(4, 4), **limits
    )


def test_an_overflow_is_refused_split_or_dropped():
    ids, limit = np.arange(256)[:, None] * 4, {"max_ids_per_partition": 32, "timing_only": False}
    assert "64 ids, against a limit of 32" in refusal(bag, ids, **limit)
    free, split = bag(ids, timing_only=False), bag(ids, **limit, on_overflow="minibatch")
    np.testing.assert_array_equal(split.outputs["y"], free.outputs["y"])
    assert split.cycles > free.cycles
    dropped = bag(ids, **limit, on_overflow="drop")
    assert dropped.ops["y"].tables["t"].dropped_ids == 128
    assert dropped.outputs["y"].any(axis=1).tolist() == ([True] * 32 + [False] * 32) * 4


def test_a_minibatch_cannot_split_one_hot_id():
    keys = {"max_ids_per_partition": 32, "on_overflow": "minibatch"}
    assert "use 64 or more" in refusal(bag, np.zeros((256, 1), int), **keys)


def test_limits_that_fit_are_the_peaks_over_all_batch_files(tmp_path):
    batches = [np.random.default_rng(seed).zipf(1.3, (64, 10)) % 1000 for seed in range(4)]
    batches[2][:, :5] = np.arange(64 * 5).reshape(64, 5) % 250 * 4
    for number, ids in enumerate(batches):
        np.save(tmp_path / f"day{number}.npy", ids)
    partitions = [
        {
            (sample, id)
            for sample in range(16)
            for id in ids[16 * source + sample]
            if id % 4 == owner
        }
        for ids in batches
        for source in range(4)
        for owner in range(4)
    ]
    most, most_unique = (
        max(map(len, partitions)),
        max(len({id for _, id in each}) for each in partitions),
    )

    def run(**limits):
        tensors = {"t": {"shape": [1000, 8]}, "ids": {"file": str(tmp_path / "day*.npy")}}
        return run_op({"op": "embedding_bag", "table": "t", "ids": "ids"} | limits, tensors=tensors)

    table = run().ops["y"].tables["t"]
    assert (table.batches, table.peak_ids_per_partition, table.peak_unique_ids_per_partition) == (
        4,
        most,
        most_unique,
    )
    assert (table.fitting_max_ids_per_partition, table.fitting_max_unique_ids_per_partition) == (
        most,
        most_unique,
    )
    assert run(max_ids_per_partition=most, max_unique_ids_per_partition=most_unique).cycles > 0
    assert "day2.npy" in refusal(run, max_ids_per_partition=most - 1)


@pytest.mark.parametrize("chips", [1, 2])
def test_multicast_rows_are_read_once_for_each_chip(chips):
    ids = np.tile(np.arange(400), (4 * chips, 1))
    plain, shared = (
        bag(
            ids,
            hardware={"chips": chips, "sparse_cores": {"multicast_rows": on}},
            timing_only=False,
        )
        for on in (False, True)
    )
    assert (
        plain.ops["y"].dram_read_bytes - shared.ops["y"].dram_read_bytes
        == 3 * chips * 400 * ROW_BYTES
    )
    assert shared.ops["y"].chip_link_bytes <= plain.ops["y"].chip_link_bytes / 3
    np.testing.assert_array_equal(shared.outputs["y"], plain.outputs["y"])


def test_a_hot_row_cache_spares_dram_as_far_as_its_size_allows():
    ids = np.tile(np.arange(400), (4, 1))
    none, tiny, ample = (
        bag(ids, hardware={"sparse_cores": {"cache_bytes": size}}).ops["y"]
        for size in (0, 512, 2**20)
    )
    assert (none.cache_hits, tiny.cache_hits, ample.cache_hits) == (0, 0, 3 * 400)
    assert none.dram_read_bytes - ample.dram_read_bytes == 3 * 400 * ROW_BYTES


def test_slower_links_between_chips_become_the_bottleneck():
    fast, slow = (
        bag(distinct(512, 16), hardware={"chips": 4, "interconnect": {"link_gb_per_s": rate}}).ops[
            "y"
        ]
        for rate in (100, 5)
    )
    assert slow.bottleneck == "chip_link"
    assert slow.cycles > 5 * fast.cycles


@pytest.mark.parametrize(
    ("ids", "keys", "words"),
    [
        ([[1, 100_000]], {}, "id 100000 at position 1 is out of range"),
        ([[-1]], {}, "use ids from 0 to 99999"),
        ([[0.5]], {}, "fractions"),
        ([1, 2, 3], {}, "add bag_size"),
        ([1, 2, 3], {"bag_size": 2}, "do not fill bags of 2"),
        ([1, 2, 3], {"offsets": "ids"}, "must start at 0"),
        ([0, 1, 2], {"row_splits": "ids"}, "end at the 3 ids"),
        ([1, 2, 3], {"bag_size": 1, "offsets": "ids"}, "keep one"),
        ([[1]], {"weights": "t"}, "weights for [1, 1] ids"),
        ([[1]], {"padding_idx": 100_000}, "use -100000 to 99999"),
    ],
)
def test_bad_bags_are_refused(ids, keys, words):
    assert words in refusal(bag, ids, **keys)


@given(
    st.lists(st.lists(st.integers(0, 29), max_size=6), min_size=1, max_size=20),
    st.sampled_from(["sum", "mean", "sqrtn"]),
    st.sampled_from(["offsets", "row_splits"]),
    st.sampled_from([None, 0, -1]),
    st.integers(1, 5),
    st.integers(1, 3),
    st.booleans(),
)
def test_any_bags_agree_with_a_loop(bags, combiner, grouping, padding, cores, chips, stack):
    splits = np.cumsum([0, *map(len, bags)])
    ids = np.array([id for bag in bags for id in bag], np.int32)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(ids))
    data = {
        "t0": small_integers(0, 30, 5),
        "t1": small_integers(1, 41, 7),
        "ids": ids,
        "weights": weights,
    }
    data["marks"] = splits[:-1] if grouping == "offsets" else splits
    op = {
        "op": "embedding_bag",
        "ids": "ids",
        "weights": "weights",
        grouping: "marks",
        "stack": stack,
    }
    op |= {
        "combiner": combiner,
        "padding_idx": padding,
        "features": {n: {"table": n} for n in ("t0", "t1")},
    }
    hardware = shardsim.load_hardware(overrides={"chips": chips, "sparse_cores.count": cores})
    outputs = run_op(op, hardware, data=data).outputs
    for name in ("t0", "t1"):
        table = data[name]
        for sample, got in enumerate(outputs[f"y.{name}"]):
            at = [
                i
                for i in range(*splits[sample : sample + 2])
                if padding is None or ids[i] != padding % len(table)
            ]
            divisor = {"sum": 1, "mean": weights[at].sum(), "sqrtn": np.linalg.norm(weights[at])}[
                combiner
            ]
            np.testing.assert_allclose(
                got, weights[at] @ table[ids[at]] / (divisor or 1), atol=1e-5
            )
        assert len(outputs[f"y.{name}"]) == len(bags)


TIGHT = {"sparse_cores": {"scratchpad_bytes": "32 KiB"}}


@pytest.mark.parametrize(
    "limit", [{"max_ids_per_partition": 300}, {"max_unique_ids_per_partition": 100}]
)
def test_an_automatic_limit_takes_the_room_that_a_given_one_leaves(limit):
    table = (
        bag(distinct(512, 20), hardware=TIGHT, on_overflow="minibatch", **limit)
        .ops["y"]
        .tables["t"]
    )
    assert (
        4 * (12 * table.max_ids_per_partition + 8 * table.max_unique_ids_per_partition) <= 16 * 1024
    )


def test_limits_that_are_said_to_fit_do_fit():
    table = bag(distinct(512, 20), hardware=TIGHT).ops["y"].tables["t"]
    limits = {
        key: table[f"fitting_{key}"]
        for key in ("max_ids_per_partition", "max_unique_ids_per_partition")
    }
    assert table.needs_minibatches
    assert bag(distinct(512, 20), hardware=TIGHT, on_overflow="minibatch", **limits).cycles > 0


def test_one_id_too_hot_for_the_scratchpad_is_taken_in_passes():
    tensors, data = {"t": {"shape": [8, 8], "fill": "ones"}}, {"ids": np.zeros((2000, 1), int)}
    result = run_op(
        {"op": "embedding_bag", "table": "t", "ids": "ids"},
        {"extends": "reference"} | TIGHT,
        tensors=tensors,
        data=data,
    )
    assert result.ops["y"].tables["t"].passes >= 500 / (16 * 1024 // (4 * 20))
    assert (result.outputs["y"] == 1).all()


def test_narrower_rows_are_never_much_slower():
    op = {"op": "embedding_bag", "table": "t", "ids": "ids"}
    f32, bf16 = (
        run_op(
            op,
            "tpu_7x",
            tensors={"t": {"shape": [10**5, 128], "dtype": dtype}},
            data={"ids": distinct(512, 20)},
        ).cycles
        for dtype in ("f32", "bf16")
    )
    assert bf16 < 1.05 * f32
