import csv
import gzip
import io
import re
from itertools import pairwise

import pytest

import shardsim
from support import FILES, imported, refusal

PROFILE = (FILES / "profile.csv").read_text()
ROWS = list(csv.reader(io.StringIO(PROFILE)))


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def test_a_dram_sharded_matmul_keeps_its_settings(tmp_path):
    workload, _ = imported(tmp_path, PROFILE)
    assert workload["hardware"] == "wormhole_n150"
    assert workload["tensors"]["matmul_7_lhs"] == {
        "shape": [32, 1024],
        "dtype": "bf16",
        "memory": {"buffer": "l1", "layout": "width_sharded", "shards": 8},
    }
    assert workload["tensors"]["matmul_7_rhs"]["memory"] == {
        "buffer": "dram",
        "layout": "width_sharded",
    }
    op = shardsim.simulate(tmp_path / "w.yaml").ops["matmul_7"]
    assert op.settings["program"] == {
        "kind": "dram_sharded",
        "in0_block_w": 1,
        "per_core_m": 1,
        "per_core_n": 6,
        "num_workers_per_dram_bank": 1,
        "fused_activation": {"kind": "gelu", "params": [1]},
    }
    assert (op.settings["fidelity"], op.settings["fp32_acc"], op.measured_ns) == (
        "hifi2",
        True,
        25000,
    )
    assert op.dram_read_bytes == 32 * 48 * 1088


def test_what_is_not_modelled_keeps_its_time_and_its_place(tmp_path):
    workload, tallies = imported(tmp_path, PROFILE)
    kinds = [op["op"] for op in workload["ops"].values()]
    assert kinds == ["embedding", "opaque", "matmul", "opaque", "embedding_backward"]
    assert workload["ops"]["embeddings_2"]["padding_idx"] == 7
    unknown = tallies["MatmulDeviceOperation", "opaque"]
    assert (unknown.count, unknown.share) == (1, 0.5)
    assert "MatmulMultiCoreProgramConfig" in unknown.obstacle
    report = shardsim.simulate(tmp_path / "w.yaml").report
    assert report.given_ns == 2000 + 50000
    launch_cycles = shardsim.load_workload(tmp_path / "w.yaml").hardware.launch_ns  # at 1 GHz
    for before, after in pairwise(report.ops.values()):
        assert after.start_cycle == before.start_cycle + before.cycles + launch_cycles


def test_an_op_that_the_chip_refuses_is_opaque_and_says_why(tmp_path):
    _, tallies = imported(
        tmp_path, PROFILE.replace("in0_block_w=1;per_core_M=1;per_core_N=6", "in0_block_w=5")
    )
    assert ("MatmulDeviceOperation", "matmul") not in tallies
    assert shardsim.simulate(tmp_path / "w.yaml").report.given_ns == 2000 + 25000 + 50000


def test_an_op_with_no_time_is_named_in_every_report(tmp_path):
    imported(tmp_path, PROFILE.replace(",2000,", ",,"))
    assert "1 InterleavedToSharded" in " ".join(shardsim.simulate(tmp_path / "w.yaml").report.notes)


@pytest.mark.parametrize(
    ("selection", "times"),
    [
        ({"device": 1}, [9001]),
        ({"signposts": ("lookup start",)}, [9000]),
        ({"signposts": ("MLP",)}, [2000, 25000, 50000, 14000]),
        ({"signposts": ("lookup start", "mlp")}, [9000]),
    ],
)
def test_flags_select_rows(tmp_path, selection, times):
    ops = imported(tmp_path, PROFILE, **selection)[0]["ops"].values()
    assert [op.get("measured_ns", op.get("time_ns")) for op in ops] == times


@pytest.mark.parametrize(
    ("selection", "words"),
    [
        ({"device": 2}, "use one of: 0, 1"),
        ({"signposts": ("mpl",)}, "did you mean 'mlp'"),
        ({"signposts": ("lookup end",)}, "no op lies between"),
        ({"hardware": "blackhole"}, "did you mean"),
    ],
)
def test_a_selection_of_nothing_is_refused(tmp_path, selection, words):
    assert words in refusal(imported, tmp_path, PROFILE, **selection)
    assert not (tmp_path / "w.yaml").exists()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (saved(ROWS), "utf-8-sig"),
        (saved(ROWS, delimiter="\t"), "utf-16"),
        (saved(ROWS, delimiter=";").replace(";25000;", ";25000,0;"), "cp1252"),
        (saved(ROWS, quoting=csv.QUOTE_ALL).replace('"25000"', '"25,000"'), "utf-8"),
        ("sep=;\n" + saved(ROWS, delimiter=";"), "utf-8"),
        ("Profile of café, run 3\n,,,\n" + PROFILE.replace("\n", "\n\n"), "utf-8"),
        (
            PROFILE.replace("OP CODE,OP TYPE", "Op Code, op type").replace("25000", "2.5E+04"),
            "utf-8",
        ),
        (re.sub(r"_PAD\[LOGICAL\]|\d+\[(\d+)\]", r"\1", PROFILE), "utf-8"),  # the old columns
        (PROFILE.replace("\n", "\r"), "utf-16-be"),
    ],
    ids=range(9),
)
def test_a_profile_means_the_same_however_it_was_saved(tmp_path, text, encoding):
    assert imported(tmp_path, text, encoding) == imported(tmp_path, PROFILE)


def test_an_ambiguous_number_is_named(tmp_path):
    message = refusal(imported, tmp_path, saved(ROWS, delimiter=";").replace("25000", "25.000"))
    assert "given:8: device kernel duration [ns]: '25.000' is ambiguous" in message


def test_a_profile_leads_to_better_configs_in_two_commands(cli, tmp_path):
    twice = PROFILE + PROFILE.partition("\n")[2]
    (tmp_path / "my profile.csv").write_text(twice)
    status, out, _ = cli("import", "my profile.csv", "--out", "w.yaml")
    assert (status, "50.0%" in out) == (0, True)
    status, out, _ = cli("tune", "w.yaml", "--out", "tuned")
    assert (status, "'matmul_7' and 1 like it" in out) == (0, True)
    before, after = (shardsim.simulate(f, timing_only=True) for f in ("w.yaml", "tuned/tuned.yaml"))
    for name in ("matmul_7", "matmul_16"):  # its K step of one tile is slow
        assert after.ops[name].time_ns < 0.8 * before.ops[name].time_ns
        assert after.ops[name].measured_ns is None
    out = cli("run", "w.yaml")[1]
    assert re.search(r"matmul_7 +[\d.]+ us +25 us", out)
    assert "Given, not simulated: 104 us" in out


@pytest.mark.parametrize(
    ("name", "preset", "cores"),
    [
        ("bh_8xp150_deepseek_v3_d_p", "blackhole_p150", 110),
        ("bh_p100_dlv3", "blackhole_p150", 110),
        ("ops_perf_results_2025_09_18_11_39_20", "blackhole_p150", 20),
        ("wh_clip_encoder_2", "wormhole_n150", 64),
    ],
)
def test_real_profiles_import_whole(tmp_path, reference_data, name, preset, cores):
    file = reference_data / f"measured/profiler/{name}.csv"
    with file.open() as lines:
        rows = [row for row in csv.DictReader(lines) if row["DEVICE ID"] == "0"]
    ops = imported(tmp_path, file)[0]["ops"].values()
    for row, op in zip(rows, ops, strict=True):
        assert op.get("measured_ns", op.get("time_ns")) == int(row["DEVICE KERNEL DURATION [ns]"])
        is_modelled = row["OP CODE"].startswith(("Matmul", "MinimalMatmul", "Embeddings"))
        assert (op["op"] != "opaque") == is_modelled
    chip = shardsim.load_workload(tmp_path / "w.yaml").hardware
    assert (chip.name.split()[0], chip.dense_cores.count) == (preset, cores)


@pytest.mark.parametrize(
    ("start", "end", "chip", "words"),
    [
        ("1000", "2350", "blackhole_p150", "its clock is that of blackhole"),
        ("1.23456E+12", "1.23457E+12", "wormhole_n150", "wormhole is assumed"),
    ],
)
def test_the_clock_tells_the_chip_unless_it_was_rounded(tmp_path, start, end, chip, words):
    fw = ("START CYCLE", "END CYCLE", "DURATION [ns]")
    headings = ["OP CODE", "DEVICE KERNEL DURATION [ns]", *(f"DEVICE FW {each}" for each in fw)]
    rows = [headings, ["Softmax", "900", start, end, "1000"], ["Total", "900"]]
    workload, _ = imported(tmp_path, saved(rows))
    assert (workload["hardware"], len(workload["ops"])) == (chip, 1)
    assert words in workload["notes"][0]


def test_a_compressed_profile_reads_as_the_plain_one(tmp_path):
    (tmp_path / "p.csv.gz").write_bytes(gzip.compress(PROFILE.encode()))
    packed, plain = imported(tmp_path, tmp_path / "p.csv.gz")[0], imported(tmp_path, PROFILE)[0]
    assert (packed["ops"], packed["tensors"]) == (plain["ops"], plain["tensors"])


def test_a_row_that_is_cut_short_is_warned_of(tmp_path):
    (warning,) = imported(tmp_path, saved([*ROWS[:-1], ROWS[-1][:-2]]))[0]["warnings"]
    assert f"given:{len(ROWS)}: this row has too few cells" in warning


def test_a_profile_that_is_imported_for_another_chip_says_whose_times_it_has(tmp_path):
    (warning,) = imported(tmp_path, PROFILE, hardware="blackhole_p150")[0]["warnings"]
    assert "own chip, wormhole" in warning
    (tmp_path / "mine.yaml").write_text("extends: wormhole_8x10")
    assert "warnings" not in imported(tmp_path, PROFILE, hardware=str(tmp_path / "mine.yaml"))[0]


def test_a_summary_row_is_no_op(tmp_path):
    summary = ["Sum" if heading == "OP CODE" else "" for heading in ROWS[0]]
    workload, _ = imported(tmp_path, saved([*ROWS, summary]))
    assert "'Sum' was skipped as a summary" in workload["warnings"][0]
    assert workload["ops"] == imported(tmp_path, PROFILE)[0]["ops"]
