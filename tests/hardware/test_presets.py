import re

import pytest

import shardsim
from shardsim.config.shipped import shipped
from shardsim.hardware.floorplan import FloorPlan
from shardsim.hardware.spec import Hardware
from support import refusal, run_op, run_scripts

PRESETS = shipped("hw_configs")


@pytest.mark.parametrize("name", PRESETS)
def test_every_value_is_marked_with_its_origin(name):
    marked_at = None  # the indent of a marked key, whose mark covers what lies beneath it
    text = re.sub(r"(?m)^(description|extends):.*|^notes:(\n  .*)*", "", PRESETS[name].read_text())
    for line in filter(str.strip, text.splitlines()):
        content, _, comment = line.partition("#")
        indent = len(line) - len(line.lstrip())
        if marked_at is not None and indent > marked_at:
            continue
        marked_at = None
        if re.match(r" (assumed|fitted|(published|derived): \S)", comment):
            marked_at = indent
        else:
            assert not content.strip() or content.rstrip().endswith(":"), line


@pytest.mark.parametrize(
    ("name", "cores", "gb_per_s", "tflops"),
    [
        ("wormhole_n150", 64, 288, 262.1),
        ("wormhole_8x10", 80, 288, 327.7),
        ("blackhole_p150", 110, 512, 608.3),
        ("blackhole_p150_13x10", 130, 512, 718.8),
        ("blackhole_p100", 110, 448, 608.3),
        ("tpu_v5p", 2, 2765, 459),
        ("tpu_v6e", 1, 1638, 918),
        ("tpu_7x", 2, 7380, 2307),
    ],
)
def test_presets_add_up_to_the_published_totals(name, cores, gb_per_s, tflops):
    chip = shardsim.load_hardware(name)
    assert chip.dense_cores.count == cores
    assert chip.dram.channels * chip.dram.channel_gb_per_s == pytest.approx(gb_per_s, rel=1e-3)
    macs_per_us = cores * chip.dense_cores.macs_per_cycle * chip.clock_mhz
    assert 2 * macs_per_us / 1e6 == pytest.approx(tflops, rel=1e-3)
    assert not FloorPlan.of(chip).note


@pytest.mark.parametrize("name", ["reference", "tpu_v5p", "tpu_v6e", "tpu_7x"])
def test_an_assumed_noc_can_carry_the_dram_bandwidth(name):
    chip = shardsim.load_hardware(name)
    count = 2**26 // 4096 // chip.dense_cores.count
    report = run_scripts(
        {"cores": "all", "steps": [{"read": {"channel": "all", "bytes": 4096, "count": count}}]},
        hardware=name,
    )
    assert 2**26 / report.time_ns > 0.85 * chip.dram.channels * chip.dram.channel_gb_per_s


def test_the_defaults_are_the_reference_chip_without_its_sparse_cores():
    reference = shardsim.load_hardware("reference", overrides={"sparse_cores.count": 0})
    named = {"name", "description"}
    assert reference.model_dump(exclude=named) == Hardware().model_dump(exclude=named)


def test_changing_a_count_derives_a_new_floor_plan_and_says_so():
    op = {
        "op": "transfer",
        "scripts": [{"cores": "all", "steps": [{"read": {"channel": "all", "bytes": 64}}]}],
    }
    report = run_op(op, "wormhole_n150", overrides={"hardware.dram.channels": 5}).report
    assert len(report.channels) == len(report.hardware["floor_plan"]["channels"]) == 5
    assert "derived, because dram.channels" in report.notes[0]


@pytest.mark.parametrize("topology", ["mesh", "torus"])
@pytest.mark.parametrize(
    ("grid", "channels", "ports", "sparse"),
    [([1, 1], 1, 1, 1), ([3, 5], 7, 3, 9), ([2, 1], 64, 1, 4), ([16, 2], 3, 2, 0)],
)
def test_a_derived_floor_plan_gives_everything_its_own_node(
    topology, grid, channels, ports, sparse
):
    keys = {"dense_cores.grid": grid, "dram.channels": channels, "dram.ports": ports}
    floor = FloorPlan.of(
        shardsim.load_hardware(
            overrides=keys | {"sparse_cores.count": sparse, "noc.topology": topology}
        )
    )
    nodes = [floor.node(core) for core in (*floor.dense_cores, *floor.sparse_cores)]
    nodes += [port for site in floor.sites.channels for port in site.ports]
    assert len(set(nodes)) == grid[0] * grid[1] + sparse + channels * ports
    assert all(x < floor.sites.size[0] and y < floor.sites.size[1] for x, y in nodes)


def test_a_file_extends_another_relative_to_itself(tmp_path):
    (tmp_path / "base.yaml").write_text(
        "extends: wormhole_n150\ndram: {channel_gb_per_s: 30 GB/s}\n"
    )
    (tmp_path / "fast.yaml").write_text("extends: base.yaml\nclock_mhz: 1.2 GHz\n")
    chip = shardsim.load_hardware(tmp_path / "fast.yaml")
    assert (chip.name, chip.clock_mhz, chip.dram.channel_gb_per_s, chip.dram.channels) == (
        "fast",
        1200,
        30,
        12,
    )


def test_files_that_extend_each_other_are_refused(tmp_path):
    (tmp_path / "a.yaml").write_text("extends: a.yaml\n")
    assert "a.yaml:1: extends: the files extend each other" in refusal(
        shardsim.load_hardware, tmp_path / "a.yaml"
    )


def test_a_dram_port_on_a_core_is_refused():
    overrides = {"floor_plan.channels.0.ports.0": [1, 1]}
    assert "floor_plan.channels.0.ports" in refusal(
        shardsim.load_hardware, "wormhole_n150", overrides=overrides
    )


@pytest.mark.parametrize(
    "key",
    [
        "dram.burst_bytes",
        "noc.hop_cycles",
        "noc.flit_bytes",
        "interconnect.header_bytes",
        "energy.mac_pj",
    ],
)
def test_a_value_that_would_overflow_a_time_is_refused(key):
    assert key in refusal(shardsim.load_hardware, overrides={key: 2**62})
