import re
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardsim
from support import FILES, assert_matches, imported, load_case, refusal

TTNN = (FILES / "ttnn.mlir").read_text()
TYPES = "tensor<3x7xf32>, tensor<7x5xf32>"
VALID = f"""\
func.func @main(%a: tensor<3x7xf32>, %b: tensor<7x5xf32>, %c: tensor<3x5xf32>) {{
  %r = linalg.matmul ins(%a, %b : {TYPES}) outs(%c : tensor<3x5xf32>) -> tensor<3x5xf32>
  return
}}
"""
GENERIC = """\
func.func @main(%a: tensor<3x7xi8>, %b: tensor<7x5xi8>, %c: tensor<3x5xi32>) {
  %r = "linalg.matmul"(%a, %b, %c) <{cast = #linalg.type_fn<cast_unsigned>,
      operandSegmentSizes = array<i32: 2, 1>}> ({
  ^bb0(%x: i8, %y: i8, %sum: i32):
    %0 = "arith.extui"(%x) : (i8) -> i32
    %1 = arith.extui %y : i8 to i32
    %2 = "arith.muli"(%0, %1) : (i32, i32) -> i32
    %3 = arith.addi %sum, %2 : i32
    linalg.yield %3 : i32
  }) : (tensor<3x7xi8>, tensor<7x5xi8>, tensor<3x5xi32>) -> tensor<3x5xi32>
}
"""
MAP = "affine_map<(m, n, k) -> ({})>"
MAPS = f"indexing_maps = [{MAP}, {MAP.format('k, n')}, {MAP.format('m, n')}]"


def test_every_golden_program_gives_its_values(tmp_path, reference_data):
    programs = sorted((reference_data / "golden/linalg").glob("*.mlir"))
    assert programs
    for program in programs:
        case = load_case(program.with_suffix(".npz"))
        imported(tmp_path, program)
        arrays = {name: case[name] for name in ("lhs", "rhs", "init")}
        (got,) = shardsim.simulate(tmp_path / "w.yaml", tensors=arrays).outputs.values()
        assert_matches(got, case)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (VALID.replace("7x5", "6x5"), "disagree on K"),
        (VALID.replace("3x5", "3x4"), "disagree on N"),
        (VALID.replace("3x7", "1x3x7"), "it has 3 axes"),
        (VALID.replace("3x7x", "*x"), "ranked"),
        (VALID.replace("tensor<3x7", "vector<3x7"), "ranked"),
        (VALID.replace("tensor<3x7", "memref<3x7"), "mixed"),
        (VALID.replace("3x7xf32", "3x7xui8"), "signless"),
        (VALID.replace("f32", "complex<f32>"), "no model of the dtype"),
        (VALID.replace("%a, %b :", "%a :"), "two inputs"),
        (VALID.replace(" -> tensor<3x5xf32>", ""), "has init's type"),
        (VALID.replace("-> tensor<3x5xf32>", "-> tensor<?x?xf32>"), "has init's type"),
        (VALID.replace("tensor", "memref"), "a memref has none"),
        (VALID.replace("ins", MAPS.format("m + k, k") + " ins"), "not one of its loops"),
        (VALID.replace("ins", MAPS.format("n, k") + " ins"), "cannot be indexed"),
        (VALID.replace("ins", "indexing_maps = [#a, #b, #c] ins"), "'#a' is not an affine map"),
        (VALID.replace("ins", "indexing_maps = [] ins"), "three maps"),
        (VALID.replace("ins", "{" + MAPS.format("m, k") + "} ins"), "must follow the op's name"),
        (VALID.replace("ins", '{cast = "cast_unsigned"} ins'), "not a cast"),
        (VALID.replace("ins", "cast = #linalg.type_fn<cast_signed> ins"), "not a cast"),
        (VALID.replace("ins", "<{cast = #linalg.type_fn<cast_unsigned>}> ins"), "contradict"),
        (VALID.replace("matmul", "matmul_unsigned"), "no op can be modelled"),
        (VALID.replace("outs(", "outs["), "closes nothing"),
        (GENERIC.replace("operandSegmentSizes", "other"), "tells its inputs"),
        (GENERIC.replace("muli", "subi"), "does not multiply and add"),
        (GENERIC.replace("extui", "extsi"), "contradict"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_what_the_verifier_refuses_is_refused_with_its_line(tmp_path, text, words):
    message = refusal(imported, tmp_path, text)
    assert "given:2: " in message
    assert words in message


def test_fills_casts_and_open_sizes(tmp_path):
    text = """
    func.func @main(%x: tensor<?x?xf32>, %w: tensor<?x8xf32>, %v: tensor<8x?xf32>) {
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0.000000e+00 : f32
      %half = "arith.constant"() <{value = -5.0e-01 : f32}> : () -> f32
      %m = tensor.dim %x, %c0 : tensor<?x?xf32>
      %0 = tensor.empty(%m) : tensor<?x8xf32>
      %1 = linalg.fill ins(%zero : f32) outs(%0 : tensor<?x8xf32>) -> tensor<?x8xf32>
      %2 = linalg.matmul ins(%x, %w : tensor<?x?xf32>, tensor<?x8xf32>)
          outs(%1 : tensor<?x8xf32>) -> tensor<?x8xf32>
      %3 = tensor.cast %2 : tensor<?x8xf32> to tensor<?x?xf32>
      %4 = tensor.empty(%m) : tensor<?x3xf32>
      %5 = linalg.fill ins(%half : f32) outs(%4 : tensor<?x3xf32>) -> tensor<?x3xf32>
      %y = linalg.matmul ins(%3, %v : tensor<?x?xf32>, tensor<8x?xf32>)
          outs(%5 : tensor<?x3xf32>) -> tensor<?x3xf32>
      return
    }"""
    workload, _ = imported(tmp_path, text)
    assert workload["params"] == {"m": 64, "k": 64, "n": 3}
    assert "init" not in workload["ops"]["matmul_2"]
    x, w, v = np.ones((2, 5)), np.ones((5, 8)), np.ones((8, 3))
    sizes, arrays = {"params.m": 2, "params.k": 5}, {"x": x, "w": w, "v": v}
    result = shardsim.simulate(tmp_path / "w.yaml", overrides=sizes, tensors=arrays)
    np.testing.assert_array_equal(result.outputs["y"], x @ w @ v - 0.5)


def test_a_memref_is_read_as_its_last_writer_left_it(tmp_path):
    types = "memref<2x2xi32>"
    step = f"linalg.matmul ins(%a, %b : {types}, {types}) outs(%c : {types})"
    fill = f"%one = arith.constant 1 : i32 linalg.fill ins(%one : i32) outs(%c : {types})"
    imported(tmp_path, f"func.func @f() {{ {fill} {step} {step} return }}")
    a = np.array([[1, 2], [3, 4]], np.int32)
    result = shardsim.simulate(tmp_path / "w.yaml", tensors={"a": a, "b": a})
    np.testing.assert_array_equal(result.outputs["matmul_2"], 1 + 2 * a @ a)


def test_ops_in_a_loop_are_listed_and_not_modelled(tmp_path):
    inner = VALID.split("\n")[1].replace("%r", "%s")
    text = VALID.replace("return", f"scf.for %i = %lo to %hi step %by {{ {inner} }} return")
    workload, tallies = imported(tmp_path, text)
    assert list(workload["ops"]) == ["r"]
    assert tallies["linalg.matmul", "left out"].obstacle == "it is inside scf.for"
    assert "1 scf.for, 1 linalg.matmul" in workload["notes"][0]


def test_the_ttnn_dialect_gives_layouts_and_programs(tmp_path):
    workload, tallies = imported(tmp_path, TTNN)
    assert workload["hardware"] == "wormhole_n150"
    assert [key for key in tallies if key[1] == "left out"] == [("ttnn.softmax", "left out")]
    report = shardsim.simulate(tmp_path / "w.yaml").report
    assert list(report.ops) == list(workload["ops"])  # no reshard had to be inserted
    assert [op.op for op in report.ops.values()] == [
        *("embedding", "reshard", "matmul", "matmul", "elementwise", "embedding_backward")
    ]
    assert workload["ops"]["to_memory_config_1"]["memory"]["grid"] == [2, 2]
    assert report.tensors["to_memory_config_1"].memory["shard_shape"] == [32, 64]
    assert (report.tensors["up"].dtype, report.tensors["up"].memory["shards"]) == ("bfp8", 12)
    up, down = report.ops["matmul_2"].settings, report.ops["linear_4_preactivation"].settings
    assert (up["fidelity"], up["fp32_acc"], up["packer_l1_acc"]) == ("hifi4", True, False)
    assert up["program"]["fused_activation"] == {"kind": "softplus", "params": [2, 10]}
    assert (up["program"]["kind"], up["program"]["in0_block_w"]) == ("dram_sharded", 2)
    assert (down["indexing_maps"], down["bias"]) == ("mk,nk->mn", "bias")
    assert down["program"]["grid"] == [4, 1]
    assert report.tensors["linear_4"].shape == [1, 32, 256]
    assert any("1 ttnn.softmax" in note for note in report.notes)


def in_a_new_folder(text):
    with tempfile.TemporaryDirectory() as folder:
        return imported(Path(folder), text)[0]


@st.composite
def programs(draw):
    """Any way of writing a matmul, with the shapes and the maps that it means."""
    choices = (("mk", "km", "k"), ("kn", "nk", "k"), ("mn", "nm"))
    maps = [draw(st.sampled_from(each)) for each in choices]
    sizes = {loop: draw(st.integers(1, 40)) for loop in "mnk"}
    names = dict(zip("mnk", draw(st.permutations(["m", "k", "d0", "x"])), strict=False))
    shapes = [[sizes[loop] for loop in each] for each in maps]
    types = [f"tensor<{'x'.join(map(str, shape))}xf32>" for shape in shapes]
    written = [
        f"affine_map< ( {' , '.join(names.values())} ) -> ( {' , '.join(map(names.get, each))} ) >"
        for each in maps
    ]
    aliases = []

    def maybe_aliased(text, sigil):
        if draw(st.booleans()):
            return text
        aliases.append(f"{sigil}a{len(aliases)} = {text}")
        return aliases[-1].split()[0]

    listed = maybe_aliased(f"[ {' , '.join(maybe_aliased(each, '#') for each in written)} ]", "#")
    a, b, c = (maybe_aliased(type, "!") for type in types)
    op = f"linalg.matmul indexing_maps = {listed} ins( %a , %b : {a} , {b} ) outs( %c : {c} )"
    if draw(st.booleans()):
        op = (
            f'"linalg.matmul"( %a , %b , %c ) <{{ indexing_maps = {listed} , operandSegmentSizes = '
            "array<i32: 2 , 1> }> ({ ^bb0( %x: f32 , %y: f32 , %z: f32 ): %0 = arith.mulf %x , %y "
            f": f32 %1 = arith.addf %z , %0 : f32 linalg.yield %1 : f32 }}) : ( {a} , {b} , {c} )"
        )
    place = draw(st.sampled_from(["", 'loc("a)b//c.py":1:2)']))
    function = f"func.func @f( %a: {a} , %b: {b} , %c: {c} ) {{ %r = {op} -> {c} {place} return }}"
    words = " ".join([*aliases, draw(st.sampled_from(["{}", "module {{ {} }}"])).format(function)])
    gaps = st.sampled_from([" ", "\n", "\r\n\t", ' // > "linalg.fill"( \n'])
    return "".join(word + draw(gaps) for word in words.split()), shapes, "{},{}->{}".format(*maps)


@given(programs())
def test_every_way_of_writing_a_matmul_reads_alike(program):
    text, shapes, maps = program
    workload = in_a_new_folder(text)
    assert [workload["tensors"][name]["shape"] for name in "abc"] == shapes
    assert workload["ops"]["r"].get("indexing_maps", "mk,kn->mn") == maps


@settings(max_examples=5 * settings().max_examples)
@given(st.sampled_from([VALID, GENERIC, TTNN]), st.randoms(use_true_random=False))
def test_damaged_text_is_imported_or_refused_but_never_crashes(text, random):
    words = re.findall(r"[\w.%#!]+|\W", text)
    movable = [at for at, word in enumerate(words) if word not in "()[]{}<> \n"]
    for at in random.sample(movable, 2):
        words[at] = random.choice(["", words[random.choice(movable)], "()", "<>", "{}"])
    with suppress(shardsim.InputError):
        assert in_a_new_folder("".join(words))["ops"]


def test_deep_brackets_and_circular_aliases_are_refused(tmp_path):
    assert "nest deeper" in refusal(imported, tmp_path, VALID + "(" * 100_000)
    circular = "#a = #b\n#b = #a\n" + VALID.replace("ins", "indexing_maps = #a ins")
    assert "three maps" in refusal(imported, tmp_path, circular)


def test_sizes_survive_a_cast_and_come_from_an_empty_tensors_operands(tmp_path):
    open = "tensor<?x?xf32>"
    text = f"""func.func @main(%a: tensor<3x7xf32>, %b: {open}) {{
      %c5 = arith.constant 5 : index
      %zero = arith.constant 0.0 : f32
      %x = tensor.cast %a : tensor<3x7xf32> to {open}
      %m = tensor.dim %x, %c0 : {open}
      %e = tensor.empty(%m, %c5) : {open}
      %c = linalg.fill ins(%zero : f32) outs(%e : {open}) -> {open}
      %r = linalg.matmul ins(%x, %b : {open}, {open}) outs(%c : {open}) -> {open}
    }}"""
    imported(tmp_path, text)
    result = shardsim.simulate(tmp_path / "w.yaml", timing_only=True)
    assert result.ops["r"].flops == 2 * 3 * 7 * 5


def test_a_buffer_that_an_unmodelled_op_writes_is_no_longer_zero(tmp_path):
    fill = "%z = arith.constant 0.0 : f32\nlinalg.fill ins(%z : f32) outs(%c : memref<3x5xf32>)\n"
    matmul = f"linalg.matmul ins(%a, %b : {TYPES}) outs(%c : tensor<3x5xf32>)"
    for between, has_init in (("", False), ("memref.copy %d, %c : T to T\n", True)):
        workload, _ = imported(tmp_path, fill + between + matmul.replace("tensor", "memref"))
        assert ("init" in workload["ops"]["matmul"]) == has_init


def test_loops_called_m_n_and_k_are_no_table_heading(tmp_path):
    workload, _ = imported(tmp_path, "#map = affine_map<(b, m, n, k, l) -> (m, k)>\n" + VALID)
    assert list(workload["ops"]) == ["r"]


@pytest.mark.parametrize("margin", ["+", "> ", "{:3} ", "{}: ", "\x1b[1;32m\x1b[0m"])
def test_the_margin_of_a_pasted_listing_makes_no_difference(tmp_path, margin):
    lines = enumerate(TTNN.splitlines(keepends=True), 1)
    pasted = "".join(margin.format(number) + line for number, line in lines)
    assert imported(tmp_path, pasted)[0] == imported(tmp_path, TTNN)[0]


def test_a_word_that_a_terminal_cut_in_two_is_warned_of(tmp_path):
    types = "(tensor<32x32xbf16>, tensor<32x32xbf16>) -> tensor<32x32xbf16>"
    text = f"""func.func @f(%a: tensor<32x32xbf16>) {{
                  %0 = "ttnn.matmul"(%a, %a) <{{transpose_a = false, transpose_b = true}}>
      : {types} }}"""
    assert "warnings" not in imported(tmp_path, text)[0]
    (warning,) = imported(tmp_path, text.replace("transpose_b", "transpose\n_b"))[0]["warnings"]
    assert "cut a word in two" in warning
    assert "given:2," in warning


def test_a_chip_in_a_comment_is_not_the_chip(tmp_path):
    assert imported(tmp_path, "// arch = <blackhole>\n" + TTNN)[0]["hardware"] == "wormhole_n150"


def test_an_unknown_chip_is_not_guessed(tmp_path):
    text = "#chip = #ttcore.chip_desc<{arch = <quasar>}>\n" + TTNN.replace("arch", "old")
    assert "--hw" in refusal(imported, tmp_path, text)
