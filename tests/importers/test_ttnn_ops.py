"""Checks how TT-NN's matmuls and embeddings are read, from MLIR and from a profile's rows."""

import csv
import io

import numpy as np
import pytest

import shardsim
from support import imported, small_integers

SELU_ALPHA = 1.6732632423543772
ONE_D = (
    "#ttnn.matmul_multi_core_reuse_multi_cast_1d_program_config<in0_block_w = 2, per_core_m = 1, "
    "per_core_n = 1, fuse_batch = true, mcast_in0 = true{}>"
)
GELU = "UnaryWithParam(op_type=UnaryOpType::GELU;param={1})"


def mlir(name, shapes, result, attributes=""):
    """Returns one op, whose operands are `%a`, `%b` and `%c` and whose result is `%y`."""
    *types, out = (f"tensor<{'x'.join([*map(str, each), 'bf16'])}>" for each in (*shapes, result))
    operands = ", ".join(f"%{letter}" for letter in "abc"[: len(shapes)])
    return f'%y = "ttnn.{name}"({operands}) <{{{attributes}}}> : ({", ".join(types)}) -> {out}\n'


def small_matmul(attributes):
    return mlir("matmul", [[32, 64], [64, 64]], [32, 64], attributes)


def fusing(activation):
    fused = f", fused_activation = #ttnn.unary_with_param<op_type = {activation}>"
    return f"matmul_program_config = {ONE_D.format(fused)}"


def run(tmp_path, *shapes):
    """Runs the imported workload on small numbers. Returns its result `y`, and then those."""
    arrays = [small_integers(seed, *shape) for seed, shape in enumerate(shapes)]
    result = shardsim.simulate(tmp_path / "w.yaml", tensors=dict(zip("abc", arrays, strict=False)))
    return result.outputs["y"], *arrays


def profile(code, inputs, output, *, padded_only=False, kernels="", **attributes):
    """Returns a profile of one row. Each shape has four sizes."""
    row = {
        "OP CODE": code,
        "OP TYPE": "tt_dnn_device",
        "DEVICE ARCH": "wormhole_b0",
        "ATTRIBUTES": str(attributes).replace(",", ";"),
        "MATH FIDELITY": "HiFi4",
        "DATA MOVEMENT KERNEL SOURCE": kernels,
        "DEVICE KERNEL DURATION [ns]": 5000,
    }
    tensors = {f"INPUT_{at}": shape for at, shape in enumerate(inputs)} | {"OUTPUT_0": output}
    for name, shape in tensors.items():
        for axis, size in zip("WZYX", shape, strict=True):
            padded = size + -size % 32 if axis in "YX" else size
            if padded_only:
                row[f"{name}_{axis}"] = padded
            else:
                row[f"{name}_{axis}_PAD[LOGICAL]"] = f"{padded}[{size}]"
        row |= {f"{name}_LAYOUT": "TILE", f"{name}_DATATYPE": "BFLOAT16"}
        row[f"{name}_MEMORY"] = "DEV_0_DRAM_INTERLEAVED"
    text = io.StringIO()
    csv.writer(text).writerows([row, row.values()])
    return text.getvalue()


def only_op(tmp_path, text):
    (op,) = imported(tmp_path, text)[0]["ops"].values()
    return op


LHS, RHS, BIAS, OUT = [1, 1, 64, 128], [1, 1, 128, 96], [1, 1, 1, 96], [1, 1, 64, 96]
BATCHES = [2, 3, 64, 64]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("silu, params = [1.0 : f32]", "silu"),
        ("gelu, params = [1.0 : f32, 7.0 : f32]", {"kind": "gelu", "params": [1]}),
        ("selu, params = [2.0 : f32, 3.0 : f32]", {"kind": "selu", "params": [3, 2]}),
        ("selu, params = [2.0 : f32]", {"kind": "selu", "params": [SELU_ALPHA, 2]}),
    ],
)
def test_an_activation_keeps_the_parameters_that_it_uses_in_our_order(tmp_path, written, expected):
    op = only_op(tmp_path, small_matmul(fusing(written)))
    assert op["program"]["fused_activation"] == expected


def test_more_parameters_than_ttnn_takes_are_not_dropped(tmp_path):
    text = small_matmul(fusing("silu, params = [1.0, 2.0, 3.0]")) + small_matmul("")
    assert "too many parameters" in imported(tmp_path, text)[1]["ttnn.matmul", "left out"].obstacle


@pytest.mark.parametrize("config", ["", f", matmul_program_config = {ONE_D.format('')}"])
def test_the_activation_attribute_is_an_op_of_its_own(tmp_path, config):
    ops = imported(tmp_path, small_matmul(f'activation = "relu"{config}'))[0]["ops"]
    assert "fused_activation" not in ops["y_preactivation"].get("program", {})
    assert ops["y"] == {"op": "elementwise", "fn": "relu", "inputs": ["y_preactivation"]}
    y, a, b = run(tmp_path, [32, 64], [64, 64])
    np.testing.assert_array_equal(y, np.maximum(a @ b, 0))


def test_a_program_configs_own_activation_is_the_only_one(tmp_path):
    op = only_op(tmp_path, small_matmul(f'activation = "silu", {fusing("silu")}'))
    assert op["program"]["fused_activation"] == "silu"


def test_an_approximate_sigmoid_covers_the_whole_tile(tmp_path):
    ops = imported(tmp_path, small_matmul('activation = "sigmoid_approx"'))[0]["ops"]
    assert ops["y"]["fn"] == {"kind": "sigmoid", "params": [4, 1]}


def test_an_activation_with_no_model_is_left_out_alone(tmp_path):
    workload, tallies = imported(tmp_path, small_matmul('activation = "mish"'))
    assert list(workload["ops"]) == ["y_preactivation"]
    assert "mish" in tallies["ttnn.matmul activation", "left out"].obstacle


@pytest.mark.parametrize(("grid", "fused"), [("std::nullopt", None), ("(x=8;y=7)", "gelu")])
def test_a_profile_fuses_the_callers_activation_only_with_a_grid(tmp_path, grid, fused):
    text = profile("Matmul", [LHS, RHS], OUT, user_core_coord=grid, user_fused_activation=GELU)
    program = only_op(tmp_path, text).get("program", {})
    assert program.get("fused_activation", {}).get("kind") == fused


@pytest.mark.parametrize(("given", "grid"), [("(x=8;y=4)", [8, 4]), ("(x=12;y=4)", [8, 8])])
def test_a_core_grid_that_does_not_fit_means_the_whole_chip(tmp_path, given, grid):
    text = profile("Matmul", [LHS, RHS], OUT, user_core_coord=given)
    assert only_op(tmp_path, text)["program"] == {"grid": grid}


@pytest.mark.parametrize(
    ("lhs", "rhs", "transpose_b"),
    [
        ([4, 1, 32, 32], [1, 3, 32, 32], False),
        ([4, 1, 32, 64], [3, 32, 64], True),
        ([2, 3, 5, 64], [64, 32], False),
        ([32, 0], [0, 64], False),
        ([0, 32], [32, 64], False),
    ],
)
def test_a_matmul_broadcasts_as_numpy_does(tmp_path, lhs, rhs, transpose_b):
    def product(a, b):
        return a @ (b.swapaxes(-1, -2) if transpose_b else b)

    out = product(np.zeros(lhs), np.zeros(rhs)).shape
    imported(tmp_path, mlir("matmul", [lhs, rhs], out, f"transpose_b = {transpose_b}".lower()))
    y, a, b = run(tmp_path, lhs, rhs)
    np.testing.assert_array_equal(y, product(a, b), strict=False)
    assert y.shape == out


def test_an_elementwise_op_broadcasts_over_some_batch_axes(tmp_path):
    shapes = [4, 1, 32, 32], [1, 3, 32, 32]
    imported(tmp_path, mlir("add", shapes, [4, 3, 32, 32]))
    y, a, b = run(tmp_path, *shapes)
    np.testing.assert_array_equal(y, a + b)


@pytest.mark.parametrize("bias", [[32, 64], [2, 1, 64], [32, 1]])
def test_a_bias_may_have_any_shape_that_broadcasts(tmp_path, bias):
    shapes = [2, 32, 32], [32, 64], bias
    assert only_op(tmp_path, mlir("linear", shapes, [2, 32, 64]))["bias"] == "c"
    y, a, b, c = run(tmp_path, *shapes)
    np.testing.assert_array_equal(y, a @ b + c)


@pytest.mark.parametrize(("ids", "rows"), [("2x4x32", "2x4x32"), ("2x1x1x32", "2x32")])
def test_an_embedding_has_the_shape_that_the_file_gives_it(tmp_path, ids, rows):
    types = f"(tensor<{ids}xui32>, tensor<512x128xbf16>) -> tensor<{rows}x128xbf16>"
    imported(tmp_path, f'%y = "ttnn.embedding"(%i, %t) : {types}')
    shape = shardsim.simulate(tmp_path / "w.yaml").outputs["y"].shape
    assert shape == (*map(int, rows.split("x")), 128)


def test_a_profile_keeps_both_batch_axes_and_leaves_the_program_open(tmp_path):
    text = profile("Matmul", [[4, 1, 32, 32], [1, 3, 32, 32]], [4, 3, 32, 32])
    assert "program" not in only_op(tmp_path, text)
    report = shardsim.simulate(tmp_path / "w.yaml", timing_only=True).report
    assert report.tensors["matmul_1"].shape == [4, 3, 32, 32]


@pytest.mark.parametrize(
    ("bias", "padded_only", "shape"), [(1, True, [96]), (1, False, [1, 96]), (32, False, [32, 96])]
)
def test_a_bias_whose_padding_was_recorded_has_one_row(tmp_path, bias, padded_only, shape):
    inputs = [[1, 1, 32, 128], RHS, [1, 1, bias, 96]]
    text = profile("Matmul", inputs, [1, 1, 32, 96], padded_only=padded_only)
    assert imported(tmp_path, text)[0]["tensors"]["matmul_1_bias"]["shape"] == shape


@pytest.mark.parametrize(("rhs", "maps"), [([1, 1, 96, 128], "mk,nk->mn"), (RHS, None)])
def test_an_operand_that_an_earlier_op_transposed_is_read_as_it_is(tmp_path, rhs, maps):
    op = only_op(tmp_path, profile("Matmul", [LHS, rhs], OUT, transpose_b="true"))
    assert (op["op"], op.get("indexing_maps")) == ("matmul", maps)


def test_the_reuse_program_is_read_from_mlir_and_from_a_profile(tmp_path):
    sizes = {"in0_block_w": 2, "out_subblock_h": 1, "out_subblock_w": 2}
    sizes |= {"per_core_m": 2, "per_core_n": 2}
    fields = [f"{key}={value}" for key, value in sizes.items()]
    grid = "compute_with_storage_grid_size"
    attribute = f"reuse_program_config<{grid} = #ttnn.core_coord<8, 4>, {', '.join(fields)}>"
    attribute = f"matmul_program_config = #ttnn.matmul_multi_core_{attribute}"
    config = f"MatmulMultiCoreReuseProgramConfig({grid}=8-4;{';'.join(fields)})"
    for text in (
        mlir("matmul", [BATCHES, BATCHES], BATCHES, attribute),
        profile("MatmulDeviceOperation", [BATCHES, BATCHES], BATCHES, program_config=config),
    ):
        assert only_op(tmp_path, text)["program"] == {"kind": "reuse", "grid": [8, 4], **sizes}
        (op,) = shardsim.simulate(tmp_path / "w.yaml", timing_only=True).ops.values()
        assert op.cores_used == 2 * 3  # one block for each batch


@pytest.mark.parametrize("heading", ["SOURCE", "PATH"])
def test_the_kernels_tell_the_reuse_program_where_no_config_is_recorded(tmp_path, heading):
    kernels = "['a/reader_bmm_tile_layout_in0.cpp'; 'a/reader_writer_bmm_tile_layout_in1.cpp']"
    text = profile("Matmul", [BATCHES] * 2, BATCHES, kernels=kernels)
    workload, _ = imported(tmp_path, text.replace("SOURCE", heading))
    assert workload["ops"]["matmul_1"]["program"] == {"kind": "reuse"}
    assert "no recorded program config: 1" in " ".join(workload["notes"])


def test_a_minimal_matmul_keeps_its_settings(tmp_path):
    text = profile(
        "MinimalMatmulOp",
        [LHS, RHS, BIAS],
        OUT,
        config="MinimalMatmulConfig(M_block_size=2;K_block_size=4;N_block_size=6;subblock_h=1;"
        "subblock_w=3;compute_with_storage_grid_size=(x=8;y=4))",
        compute_kernel_config="ComputeKernelConfig(fp32_dest_acc_en=1;packer_l1_acc=1)",
        fused_activation=GELU,
    )
    op = only_op(tmp_path, text)
    assert op["program"] == {
        "kind": "minimal",
        "grid": [8, 4],
        "out_block_h": 2,
        "in0_block_w": 4,
        "out_block_w": 6,
        "out_subblock_h": 1,
        "out_subblock_w": 3,
        "fused_activation": {"kind": "gelu", "params": [1]},
    }
    assert (op["bias"], op["fidelity"], op["fp32_acc"]) == ("minimal_matmul_1_bias", "hifi4", True)
    text = profile("MinimalMatmulDeviceOperation", [LHS, RHS], OUT, config="std::nullopt")
    assert only_op(tmp_path, text)["program"] == {"kind": "minimal"}


@pytest.mark.parametrize(
    ("inputs", "out", "attributes"),
    [
        ([LHS, RHS], [1, 1, 64, 32], {"chunks": "3"}),
        ([LHS, RHS, OUT, BIAS], OUT, {"fused_ternary_scalar": "1"}),
    ],
)
def test_a_minimal_matmul_that_does_more_is_opaque(tmp_path, inputs, out, attributes):
    text = profile("MinimalMatmulDeviceOperation", inputs, out, **attributes)
    assert only_op(tmp_path, text) == {"op": "opaque", "time_ns": 5000}


@pytest.mark.parametrize("name", ["wh_distilbert", "bh_pairformer_320"])
def test_every_matmul_of_a_real_profile_is_modelled(tmp_path, reference_data, name):
    _, tallies = imported(tmp_path, reference_data / f"measured/profiler/{name}.csv.gz")
    assert {becomes for source, becomes in tallies if "Matmul" in source} == {"matmul"}


@pytest.mark.parametrize("name", ["unused-parameter", "reuse-program", "decode-embedding"])
def test_compiled_ops_run_as_they_do_on_a_card(tmp_path, reference_data, name):
    assert only_op(tmp_path, reference_data / f"cases/{name}.mlir")
    assert not shardsim.simulate(tmp_path / "w.yaml").report.warnings
