"""The calls that `tune` prints, under the real `ttnn` wheel. `.ci/check-ttnn` installs that."""

import json
import os
import subprocess
from contextlib import suppress
from itertools import product
from pathlib import Path

import pytest

import shardsim
from shardsim.exporters.ttnn_calls import ttnn_calls
from shardsim.ops.matmul.programs.registry import PROGRAMS
from shardsim.planning.passes import prepare
from shardsim.report.ttnn_script import ttnn_script
from shardsim.tensors.functions import FUNCTIONS
from ttnn_cases import FORMS, matmul, placed

PYTHON = os.environ.get("SHARDSIM_TTNN_PYTHON")
pytestmark = pytest.mark.skipif(
    not PYTHON, reason="SHARDSIM_TTNN_PYTHON names no Python with ttnn; run .ci/check-ttnn"
)

# Each parameter has a value that no other of its function has.
VALUES = {"limit": 5, "fast": 1, "vector_mode": 4, "min": -3, "max": 7}
VALUES |= {"beta": 2, "threshold": 9, "alpha": 1.5, "scale": 3}
ACTIVATIONS = {
    kind: {"kind": kind, "params": [VALUES[name] for name in function.params]}
    for kind, function in FUNCTIONS.items()
    if function.operands == 1
}
SHARDINGS = ("height_sharded", "width_sharded", "block_sharded")

CASES = FORMS | {
    "transposed 2D": matmul(
        placed(320, 128, layout="block_sharded"),
        placed(128, 192, dtype="bfp8"),
        program={"kind": "mcast_2d", "grid": [5, 2], "transpose_mcast": True, "in0_block_w": 2},
        memory={"layout": "block_sharded"},
        dtype="f32",
        fidelity="hifi3",
        packer_l1_acc=False,
    ),
    "DRAM-sharded": matmul(
        placed(32, 320, layout="width_sharded", shards=10),
        placed(320, 768, dtype="bfp4"),
        bias=(768,),
        program="dram_sharded",
    ),
    "teams": matmul(
        (32, 256),
        (256, 1024),
        "blackhole_p150",
        program={"kind": "dram_sharded", "num_workers_per_dram_bank": 2},
    ),
}
CASES |= {
    kind: matmul(program={"kind": "mcast_2d", "fused_activation": activation})
    for kind, activation in ACTIVATIONS.items()
}
CASES["relu6 after init"] = matmul(
    init=(64, 96), program={"kind": "mcast_2d", "fused_activation": ACTIVATIONS["relu6"]}
)
CASES["blocks"] = matmul(
    (512, 256),
    (256, 512),
    program={"kind": "minimal", "grid": [2, 2], "in0_block_w": 3, "out_block_h": 4}
    | {"out_block_w": 8, "out_subblock_h": 1, "out_subblock_w": 2},
)
# Each edit of the call of "transposed 2D" gives that error, which shows that the checks can fail.
MISTAKES = {
    ("COL_MAJOR", "ROW_MAJOR"): "shards along",
    ("per_core_M", "per_core_m"): "incompatible function arguments",
    ("program_config=", "config="): "no overload of matmul",
}


def mixtures():
    """Yields each program with each sharding of each tensor, whether it is legal or not."""
    programs = [{"kind": kind} for kind in PROGRAMS]
    programs += [
        {"kind": "mcast_1d", "mcast_in0": False},
        {"kind": "mcast_2d", "transpose_mcast": True},
    ]
    memories = [
        {"buffer": buffer, "layout": layout, "orientation": orientation}
        for buffer, layout, orientation in product(
            ("l1", "dram"), SHARDINGS, ("row_major", "column_major")
        )
    ]
    for program, memory, m in product(programs, [{"buffer": "l1"}, *memories], (20, 330)):
        yield matmul(placed(m, 352, **memory), (352, 300), program=program)
        yield matmul((m, 352), placed(352, 300, **memory), program=program)
        yield matmul((m, 352), (352, 300), program=program, memory=memory)


@pytest.fixture(scope="module")
def graphs():
    planned = {name: prepare(workload) for name, workload in CASES.items()}
    for workload in mixtures():
        with suppress(shardsim.InputError):
            planned[json.dumps(workload)] = prepare(workload)
    return planned


@pytest.fixture(scope="module")
def wheel(graphs, tmp_path_factory):
    folder, here = tmp_path_factory.mktemp("ttnn"), Path(__file__).parent
    cases = {
        name: {
            "source": ttnn_script(ttnn_calls(graph).values()),
            "shapes": {port: each.type.shape for port, each in graph.inputs.items()},
        }
        for name, graph in graphs.items()
    }
    whole = cases["transposed 2D"]
    cases |= {str(each): whole | {"source": whole["source"].replace(*each)} for each in MISTAKES}
    (folder / "cases.json").write_text(json.dumps(cases))
    command = [PYTHON, "-B", here / "under_ttnn.py", "cases.json", "results.json"]
    subprocess.run(
        command, cwd=folder, env=os.environ | {"PYTHONPATH": str(here.parent)}, check=True
    )
    return json.loads((folder / "results.json").read_text())


def case(wheel, name):
    found = wheel["cases"][name]
    assert "error" not in found, found["error"]
    return found


def product_of(found):
    (call,) = (each for each in found["calls"] if "compute_kernel_config" in each)
    return call


def test_the_wheel_takes_every_program_and_sharding(wheel, graphs):
    cases = [case(wheel, name) for name in graphs]
    configs = [call.get("program_config") or call["config"] for call in map(product_of, cases)]
    assert len({config["class"] for config in configs}) == len(PROGRAMS)
    for port in ("lhs", "rhs", "out"):
        assert {found[port]["layout"].lower() for found in cases} == {"interleaved", *SHARDINGS}


def test_the_wheel_puts_each_shard_where_it_was_simulated(wheel, graphs):
    for name, graph in graphs.items():
        task = next(task for task in graph.nodes if task.name == "y")
        found = product_of(case(wheel, name))["arguments"]
        for port, tensor in zip(("lhs", "rhs"), found, strict=True):
            layout = task.tensors[port].layout
            if layout.in_l1_shards:
                assert tensor["cores"] == [list(graph.floor.position(c)) for c in layout.holders]
                assert tensor["shard"] == list(layout.shard_shape)


def test_a_transposed_2d_program_has_its_shards_down_the_columns(wheel):
    # M's 10 tiles go to the 5 columns of cores. K's 4 and N's 6 go to the 2 rows.
    found = case(wheel, "transposed 2D")
    cores = [[x, y] for x in range(5) for y in range(2)]
    for port, shard, dtype in (("lhs", [64, 64], "BFLOAT16"), ("out", [64, 96], "FLOAT32")):
        expected = {"cores": cores, "shard": shard, "by_rows": False, "dtype": dtype}
        assert found[port].items() >= expected.items()
    assert (found["rhs"]["dtype"], found["rhs"]["buffer"]) == ("BFLOAT8_B", "DRAM")
    (call,) = found["calls"]
    program = {"compute_with_storage_grid_size": [5, 2], "per_core_M": 2, "per_core_N": 3}
    assert call["program_config"].items() >= (program | {"transpose_mcast": True}).items()
    compute = {"math_fidelity": "HiFi3", "fp32_dest_acc_en": True, "packer_l1_acc": False}
    assert call["compute_kernel_config"].items() >= (compute | {"math_approx_mode": False}).items()


def test_dram_shards_lie_on_banks_and_l1_shards_may_end_in_a_short_row(wheel):
    # N's 24 tiles go to the 12 banks, and K's 10 to a row of 8 cores and 2 of the next.
    found = case(wheel, "DRAM-sharded")
    banks = [[bank, 0] for bank in range(12)]
    for port, shard in (("rhs", [320, 64]), ("bias", [32, 64])):
        assert found[port].items() >= {"buffer": "DRAM", "cores": banks, "shard": shard}.items()
    assert found["lhs"]["cores"] == [[core % 8, core // 8] for core in range(10)]
    assert [call["op"] for call in found["calls"]] == ["linear"]
    assert product_of(case(wheel, "teams"))["program_config"]["num_workers_per_dram_bank"] == 2


def test_a_reshard_that_the_plan_inserted_is_a_move(wheel):
    found = case(wheel, "moved")
    there, multiply, back = found["calls"]
    assert (there["op"], back["op"]) == ("to_memory_config", "to_memory_config")
    assert found["lhs"]["layout"] == found["out"]["layout"] == "INTERLEAVED"
    assert there["out"]["cores"] == [[x, 0] for x in range(4)]
    assert multiply["out"]["cores"] == [[x, 0] for x in range(3)]
    tilize, _ = case(wheel, "rows")["calls"]
    assert (tilize["arguments"][0]["pages"], tilize["out"]["pages"]) == ("ROW_MAJOR", "TILE")
    assert case(wheel, "moved into rows")["out"]["pages"] == "ROW_MAJOR"


def test_minimal_matmul_has_its_own_names_for_blocks(wheel):
    (call,) = case(wheel, "blocks")["calls"]
    blocks = {"K_block_size": 3, "M_block_size": 4, "N_block_size": 8}
    assert call["config"].items() >= (blocks | {"subblock_h": 1, "subblock_w": 2}).items()
    assert product_of(case(wheel, "minimal"))["fused_activation"] == ["RELU"]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_wheel_refuses_a_mistake(wheel, mistake):
    assert MISTAKES[mistake] in wheel["cases"][str(mistake)]["error"]


@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_an_activation_has_the_wheels_name_and_order_of_parameters(wheel, kind):
    name, *params = product_of(case(wheel, kind))["program_config"]["fused_activation"]
    assert name == kind.upper()
    assert kind == "relu" or f"ACT == KernelActivation::{name})" in wheel["kernel"]  # the packer's
    spellings = {"min_val": "min", "max_val": "max", "mode": "fast"}
    order = wheel["parameters"].get(kind, FUNCTIONS[kind].params)
    assert (len(order) < 2) or kind in wheel["parameters"]
    assert params == [VALUES[spellings.get(each, each)] for each in order]


def test_selus_order_is_that_of_the_matmuls_own_kernel(wheel):
    assert "PARAM0 is the scale, PARAM1 is alpha" in wheel["kernel"]
    assert wheel["parameters"]["selu"] == ["scale", "alpha"]


def test_an_activation_follows_init(wheel):
    multiply, add = case(wheel, "relu6 after init")["calls"]
    assert multiply["program_config"]["fused_activation"] is None
    assert add["activations"] == [["RELU_MAX", 5]]
