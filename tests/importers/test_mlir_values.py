"""Checks that what an MLIR file says of its values is either computed or warned of."""

import ml_dtypes
import numpy as np
import pytest

import shardsim
from shardsim.importers.mlir.inputs import MAX_LISTED
from support import imported, small_integers

T = "tensor<2x2xf32>"
M = "memref<2x2xf32>"
LISTED = np.array([[1, -2.5], [3, 40]], np.float32)
DENSE = "dense<[[1.0, -2.5], [3.000000e+00, 4.0E1]]>"
HEX = LISTED.tobytes().hex().upper()
THREES = np.full((2, 2), 3)
THREE = "%s = arith.constant 3.0 : f32\n"


def product(body, element="f32", *, before="", after=""):
    """A function whose result `%y` is the `%a` that `body` defines, times the identity."""
    type = f"tensor<2x2x{element}>"
    return f"""{before}func.func @main(%x: {type}, %n: index) {{
      {body}
      %eye = arith.constant dense<[[1, 0], [0, 1]]> : {type}
      %zero = arith.constant dense<0> : {type}
      %y = linalg.matmul ins(%a, %eye : {type}, {type}) outs(%zero : {type}) -> {type}
      return
    }}
    {after}"""


def computed(folder, text, **tensors):
    """The outputs of a file, which must import with no warning."""
    workload, _ = imported(folder, text)
    assert "warnings" not in workload
    return shardsim.simulate(folder / "w.yaml", tensors=tensors).outputs


def warning(folder, text):
    """The one warning about a file, which the run must repeat."""
    (only,) = imported(folder, text)[0]["warnings"]
    assert only in shardsim.simulate(folder / "w.yaml", timing_only=True).report.warnings
    return only


def resources(name, digits):
    return f'{{-#\n dialect_resources: {{ builtin: {{ {name}: "0x04000000{digits}" }} }}\n#-}}\n'


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"%a = arith.constant {DENSE} : {T}", LISTED),
        (f"%a = constant {DENSE} : {T}", LISTED),
        (f'%a = arith.constant dense<"0x{HEX}"> : {T} loc("f.py":1:2)', LISTED),
        (f'%a = arith.constant dense<"0x00004040"> : {T}', THREES),
        (f"%a = arith.constant dense<0x40400000> : {T}", THREES),
        (f"%a = arith.constant {{tag = dense<7.0> : {T}}} {DENSE} : {T}", LISTED),
        (f"%a = util.unfoldable_constant dense<3.0> : {T}", THREES),
        (f"%a = stablehlo.constant {DENSE} : {T}", LISTED),
        (f'%a = "mhlo.constant"() {{value = {DENSE} : {T}}} : () -> {T}', LISTED),
        (f'%a = "tosa.const"() <{{values = {DENSE} : {T}}}> : () -> {T}', LISTED),
        (f'%a = "new.table"() <{{data = {DENSE} : {T}}}> : () -> {T}', LISTED),
        (f"%a = flow.tensor.constant {DENSE} : {T}", LISTED),
        (f'%a = "ttir.full"() <{{fill_value = 3 : i32}}> : () -> {T}', THREES),
        (f'%a = "ttir.ones"() <{{shape = array<i32: 2, 2>}}> : () -> {T}', np.ones((2, 2))),
        (f'%a = "ttir.zeros"() : () -> {T}', np.zeros((2, 2))),
        (f"{THREE} %a = tensor.splat %s : {T}", THREES),
        (f"{THREE} %a = linalg.fill ins(%s : f32) outs(%x : {T}) -> {T}", THREES),
        (f"{THREE} %a = linalg.fill(%s, %x) : f32, {T} -> {T}", THREES),
        (
            f"{THREE} %t = arith.constant -1.5e-1 : f32 "
            f"%a = tensor.from_elements %s, %t, %s, %s : {T}",
            np.array([[3, -0.15], [3, 3]], np.float32),
        ),
        (
            f"%c = arith.constant {DENSE} : {T} "
            f"%b:2 = util.optimization_barrier %x, %c : {T}, {T} "
            f'%a = "util.optimization_barrier"(%b#1) : ({T}) -> {T}',
            LISTED,
        ),
        (
            "%c = arith.constant dense<[1.0, -2.5, 3.0, 40.0]> : tensor<4xf32> "
            f"%a = tensor.expand_shape %c [[0, 1]] output_shape [2, 2] : tensor<4xf32> into {T}",
            LISTED,
        ),
        (
            f"%c = torch.vtensor.literal({DENSE} : {T}) : !torch.vtensor<[2,2],f32> "
            f"%a = torch_c.to_builtin_tensor %c : !torch.vtensor<[2,2],f32> -> {T}",
            LISTED,
        ),
        (
            "%c = stablehlo.constant dense<3.0> : tensor<f32> "
            f"%a = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<f32>) -> {T}",
            THREES,
        ),
    ],
    ids=lambda value: value[-70:] if isinstance(value, str) else "",
)
def test_a_constant_of_any_dialect_gives_its_values(tmp_path, body, expected):
    np.testing.assert_array_equal(computed(tmp_path, product(body))["y"], expected)


@pytest.mark.parametrize(
    ("declaration", "load"),
    [
        (f"util.global private @g {{noinline}} = {DENSE} : {T}", f"util.global.load @g : {T}"),
        (f'util.global @"g 1" : {T} = {DENSE} : {T}', f'util.global.load immutable @"g 1" : {T}'),
        (f"ml_program.global @g({DENSE} : {T}) : {T}", f"ml_program.global_load_const @g : {T}"),
        (
            f'!m = {M} memref.global "private" constant @g : !m = {DENSE} {{alignment = 64}}',
            f"bufferization.to_tensor %m : {M} to {T}",
        ),
        (
            f'"util.global"() <{{initial_value = {DENSE} : {T}, sym_name = "g"}}> : () -> ()',
            f'"util.global.load"() <{{global = @g}}> : () -> {T}',
        ),
        (f"#w = {DENSE} : {T}", "arith.constant #w"),
        (
            f"func.func @g() -> {T} {{ %c = arith.constant {DENSE} : {T} return %c : {T} }}",
            f"call @g() : () -> {T}",
        ),
    ],
    ids=["util", "quoted", "ml_program", "memref", "generic", "alias", "function"],
)
def test_a_constant_that_is_declared_elsewhere_gives_its_values(tmp_path, declaration, load):
    text = product(f"%m = memref.get_global @g : {M} %a = {load}", before=declaration + "\n")
    np.testing.assert_array_equal(computed(tmp_path, text)["y"], LISTED)


def test_a_global_may_be_declared_after_its_use_and_stored_to(tmp_path):
    declaration = f"util.global mutable @g = {DENSE} : {T}\n"
    load = f"%a = util.global.load @g : {T}"
    store = f"%c = arith.constant dense<3.0> : {T} util.global.store %c, @g : {T} "
    for text, expected in (
        (product(load, after=declaration), LISTED),
        (product(store + load, before=declaration), THREES),
    ):
        np.testing.assert_array_equal(computed(tmp_path, text)["y"], expected)


@pytest.mark.parametrize(
    ("element", "literal", "expected"),
    [
        ("i8", "[[255, -128], [0x7F, 128]]", [[-1, -128], [127, -128]]),
        ("i16", '"0xFFFF000102000080"', [[-1, 256], [2, -32768]]),
        ("i64", "9007199254740993", np.full((2, 2), 2**53 + 1)),
        ("f16", "[[0x3C00, 0xC000], [0.5, 0.1]]", np.array([[1, -2], [0.5, 0.1]], np.float16)),
        ("bf16", '"0x803F00C0003F4040"', [[1, -2], [0.5, 3]]),
        ("bf16", "0.1", np.full((2, 2), 0.1, ml_dtypes.bfloat16).astype(np.float32)),
        ("bf16", "-1.0e+30", np.full((2, 2), -1e30, ml_dtypes.bfloat16).astype(np.float32)),
        ("f64", "0x7FEFFFFFFFFFFFFF", np.full((2, 2), np.finfo(np.float64).max)),
        ("f64", "[[0.1, 1.0e-300], [-1.0e+300, 2.]]", [[0.1, 1e-300], [-1e300, 2]]),
    ],
)
def test_each_element_type_is_read_exactly(tmp_path, element, literal, expected):
    text = product(f"%a = arith.constant dense<{literal}> : tensor<2x2x{element}>", element)
    np.testing.assert_array_equal(computed(tmp_path, text)["y"], expected)


@pytest.mark.parametrize(
    ("literal", "start"),
    [
        (DENSE, LISTED),
        ("dense<3.0>", THREES),
        ("dense<0xFF800000>", -np.inf),
        ("dense<[[0x7FC00000, 0.0], [0x7F800000, 0.0]]>", [[np.nan, 0], [np.inf, 0]]),
    ],
)
def test_a_constant_accumulator_counts(tmp_path, literal, start):
    text = f"""func.func @f(%x: {T}) {{ %c = arith.constant {literal} : {T}
      %y = linalg.matmul ins(%x, %x : {T}, {T}) outs(%c : {T}) -> {T} }}"""
    got = computed(tmp_path, text, x=LISTED)["y"]
    np.testing.assert_array_equal(got, LISTED @ LISTED + start)


def test_each_part_of_a_split_file_has_its_own_resources(tmp_path):
    part = product(f"%a = arith.constant dense_resource<torch.w_1> : {T}")
    blobs = (resources("torch.w_1", each.tobytes().hex()) for each in (LISTED, -LISTED))
    outputs = computed(tmp_path, "// -----\n".join(part + blob for blob in blobs))
    np.testing.assert_array_equal([outputs["y"], outputs["y_2"]], [LISTED, -LISTED])


def test_a_constant_fixes_the_sizes_that_its_result_leaves_open(tmp_path):
    open = "tensor<?x?xf32>"
    text = f"""%a = flow.tensor.dynamic_constant {DENSE} : {T} -> {open}
      %c = util.unfoldable_constant dense<3.0> : {T} -> {open}
      %y = linalg.matmul ins(%a, %a : {open}, {open}) outs(%c : {open}) -> {open}"""
    np.testing.assert_array_equal(computed(tmp_path, text)["y"], LISTED @ LISTED + 3)


def test_ttnn_constants_reach_the_device(tmp_path):
    table = small_integers(0, 4, 32)
    rows, ids = "tensor<1x1x32x32xbf16>", "tensor<1x1x32xui32>"
    text = f"""%d = "ttnn.get_device"() : () -> !ttnn.device
      %i = "ttnn.constant"() <{{value = dense<[[{[3, 0, 2, 1] * 8}]]> : {ids}}}> : () -> {ids}
      %j = "ttnn.to_device"(%i, %d) : ({ids}, !ttnn.device) -> {ids}
      %t = "ttnn.constant"(%d) <{{value = dense<{table.tolist()}> : tensor<4x32xf32>}}>
        : (!ttnn.device) -> tensor<4x32xbf16>
      %e = "ttnn.embedding"(%j, %t) : ({ids}, tensor<4x32xbf16>) -> {rows}
      %h = "ttnn.full"(%d) <{{fill_value = 5.0e-01 : f32}}> : (!ttnn.device) -> {rows}
      %m = "ttnn.constant"() <{{value = dense<{str([True, False] * 16).lower()}> : tensor<32xi1>}}>
        : () -> tensor<32xbf16>
      %s = "ttnn.add"(%e, %h) : ({rows}, {rows}) -> {rows}
      %y = "ttnn.multiply"(%s, %m) : ({rows}, tensor<32xbf16>) -> {rows}"""
    expected = (table[[3, 0, 2, 1] * 8] + 0.5) * ([1, 0] * 16)
    np.testing.assert_array_equal(computed(tmp_path, text)["y"].reshape(32, 32), expected)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (f"%a = arith.constant dense_resource<__elided__> : {T}", "not in the file"),
        (f"%a = util.global.load @elsewhere : {T}", "not in the file"),
        (f"%a = arith.constant dense<[[1.0, 2.0, 3.0, 4.0]]> : {T}", "cannot be read"),
        (f"%a = arith.constant dense<[[1 2, 3], [4, 5]]> : {T}", "cannot be read"),
        (f'%a = arith.constant dense<"0x{HEX[:-8]}"> : {T}', "cannot be read"),
        (f"%a = arith.constant sparse<[[0, 0]], [1.0]> : {T}", "cannot be read"),
        (f"%a = stablehlo.iota dim = 0 : {T}", "stablehlo.iota"),
        (f'%a = "new.noise"() {{shape = dense<2> : tensor<2xi64>}} : () -> {T}', "new.noise"),
        (f"%a = call @later(%x) : ({T}) -> {T}", "call"),
        (
            f"%c = arith.constant {DENSE} : {T}\n%a = linalg.transpose ins(%c : {T}) "
            f"outs(%x : {T}) permutation = [1, 0]",
            "linalg.transpose on line 3",
        ),
        (
            f"{THREE} %a = linalg.generic outs(%x : {T}) "
            f"{{ ^bb0(%o: f32): linalg.yield %s : f32 }} -> {T}",
            "linalg.generic on line 3",
        ),
        (
            f"%c = arith.constant {DENSE} : {T} cf.br ^next(%c : {T}) ^next(%a: {T}):",
            "cf.br",
        ),
    ],
    ids=lambda value: value[-50:],
)
def test_values_that_cannot_be_carried_over_are_warned_of(tmp_path, body, words):
    message = warning(tmp_path, product(body))
    assert all(part in message for part in ("given:2", words, "random values stand in"))


def test_a_constant_that_is_passed_to_a_function_is_warned_of(tmp_path):
    caller = (
        f"func.func @f() {{ %c = arith.constant {DENSE} : {T}\n call @main(%c) : ({T}) -> () }}"
    )
    text = product(f"%a = tensor.cast %x : {T} to {T}", before=caller)
    assert "given:1 passes through call on line 2" in warning(tmp_path, text)


def test_large_constants_share_one_warning_and_leave_room_for_small_ones(tmp_path):
    type = f"tensor<2x{MAX_LISTED}xi8>"
    blob = np.arange(2 * MAX_LISTED).astype(np.int8).tobytes().hex()
    text = f"""%a = arith.constant dense<"0x{blob}"> : {type}
      %b = arith.constant dense<"0x{blob}"> : {type}
      %c = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
      %y = linalg.matmul_transpose_b ins(%a, %b : {type}, {type})
        outs(%c : tensor<2x2xi32>) -> tensor<2x2xi32>"""
    workload, _ = imported(tmp_path, text)
    (message,) = workload["warnings"]
    assert all(part in message for part in ("given:1 is too large", "1 more"))
    assert workload["tensors"]["c"]["values"] == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "body",
    [
        f"%a = math.exp %x : {T}",
        f"%i = arith.constant 0 : index %a = tensor.extract_slice %x[%i, %n] [2, 2] [1, 1] : {T}",
        f"%unused = arith.constant dense_resource<__elided__> : {T} %a = math.exp %x : {T}",
    ],
)
def test_values_that_come_from_arguments_alone_need_no_warning(tmp_path, body):
    assert "warnings" not in imported(tmp_path, product(body))[0]


def buffered(between):
    return f"""func.func @f(%x: {M}, %c: {M}, %i: index) {{ {THREE}
      %same = memref.cast %c : {M} to {M}
      %part = memref.subview %c[0, 0] [1, 2] [1, 1] : {M} to memref<1x2xf32>
      %z = arith.constant 0.0 : f32
      linalg.fill ins(%z : f32) outs(%c : {M})
      {between}
      linalg.matmul ins(%x, %x : {M}, {M}) outs(%c : {M}) }}"""


def test_a_memref_holds_what_was_written_under_its_other_name(tmp_path):
    text = buffered(f"linalg.fill ins(%s : f32) outs(%same : {M})")
    np.testing.assert_array_equal(computed(tmp_path, text, x=LISTED)["matmul"], LISTED @ LISTED + 3)


@pytest.mark.parametrize(
    "between",
    [
        "linalg.fill ins(%s : f32) outs(%part : memref<1x2xf32>)",
        f"memref.store %s, %c[%i, %i] : {M}",
        f"scf.for %j = %i to %i step %i {{ memref.store %s, %c[%j, %j] : {M} }}",
        f"%r = func.call @change(%c) : ({M}) -> f32",
    ],
)
def test_a_filled_memref_that_is_partly_overwritten_is_warned_of(tmp_path, between):
    assert "random values stand in" in warning(tmp_path, buffered(between))


def linalg(name, result, operands, shapes):
    """A tensor op in custom form, with the names and shapes of its two inputs and its init."""
    a, b, c = (f"tensor<{''.join(f'{size}x' for size in shape)}f32>" for shape in shapes)
    lhs, rhs, init = (f"%{each}" for each in operands.split())
    return f"%{result} = linalg.{name} ins({lhs}, {rhs} : {a}, {b}) outs({init} : {c}) -> {c}\n"


def computed_from(folder, ops, **arrays):
    types = (f"tensor<{''.join(f'{size}x' for size in a.shape)}f32>" for a in arrays.values())
    parameters = ", ".join(f"%{name}: {type}" for name, type in zip(arrays, types, strict=True))
    return computed(folder, f"func.func @f({parameters}) {{ {''.join(ops)} }}", **arrays)


@pytest.mark.parametrize(
    ("name", "loops"),
    [
        ("matvec", "mk,k->m"),
        ("vecmat", "k,kn->n"),
        ("dot", "k,k->"),
        ("batch_matvec", "bmk,bk->bm"),
        ("batch_vecmat", "bk,bkn->bn"),
    ],
)
def test_a_product_with_a_vector_is_one_matmul(tmp_path, name, loops):
    sizes = {"b": 2, "m": 35, "n": 5, "k": 40}
    shapes = [[sizes[loop] for loop in each] for each in loops.replace("->", ",").split(",")]
    a, b, c = (np.asarray(small_integers(at, *shape)) for at, shape in enumerate(shapes))
    (got,) = computed_from(tmp_path, [linalg(name, "y", "a b c", shapes)], a=a, b=b, c=c).values()
    np.testing.assert_array_equal(got.squeeze(), np.einsum(loops, a, b) + c)


def test_a_chain_of_vectors_needs_no_reshape(tmp_path):
    w, x, c = small_integers(0, 3, 4), small_integers(1, 4), small_integers(2, 3)
    ops = [
        linalg("matvec", "p", "w x c", [(3, 4), (4,), (3,)]),
        linalg("vecmat", "q", "p w x", [(3,), (3, 4), (4,)]),
        linalg("matvec", "r", "w q p", [(3, 4), (4,), (3,)]),
    ]
    outputs = computed_from(tmp_path, ops, w=w, x=x, c=c)
    assert list(outputs) == ["p", "q", "r"]
    p = w @ x + c
    np.testing.assert_array_equal(outputs["r"].squeeze(), w @ (p @ w + x) + p)


def test_a_matrix_may_also_be_a_batch_of_vectors(tmp_path):
    w, x = small_integers(0, 2, 3, 3), small_integers(1, 2, 3)
    v = small_integers(2, 3, 3)
    ops = [
        linalg("matmul", "p", "x v x", [(2, 3), (3, 3), (2, 3)]),
        linalg("batch_matvec", "q", "w p x", [(2, 3, 3), (2, 3), (2, 3)]),
        linalg("batch_vecmat", "r", "q w p", [(2, 3), (2, 3, 3), (2, 3)]),
        linalg("matmul", "s", "r v q", [(2, 3), (3, 3), (2, 3)]),
    ]
    p = x @ v + x
    q = np.einsum("bmk,bk->bm", w, p) + x
    r = np.einsum("bk,bkn->bn", q, w) + p
    np.testing.assert_array_equal(computed_from(tmp_path, ops, w=w, x=x, v=v)["s"], r @ v + q)


def test_a_matvec_that_the_verifier_refuses_is_left_out_with_the_reason(tmp_path):
    wrong = linalg("matvec", "v", "p q r", [(3, 4), (5,), (3,)])
    _, tallies = imported(tmp_path, product(wrong))
    assert "disagree on K" in tallies["linalg.matvec", "left out"].obstacle


@pytest.mark.parametrize(
    ("text", "name", "line"),
    [
        (product(""), "%a", 5),
        (product(f"%a = math.exp %typo : {T}"), "%typo", 2),
        (product(f"%b:2 = new.pair %x : {T} %a = math.exp %b#2 : {T}"), "%b#2", 2),
        (product(f"scf.execute_region {{ %a = math.exp %x : {T} }}"), "%a", 5),
        (product("", before=f"func.func @other(%a: {T}) {{ return }}"), "%a", 5),
        (product("").replace("return", f"%a = math.exp %x : {T}"), "%a", 5),
        (product(f"/* %a = arith.constant dense<1.0> : {T} */"), "%a", 5),
        (product(f"# %a = arith.constant dense<1.0> : {T}"), "%a", 5),
    ],
    ids=["absent", "typo", "result", "region", "function", "later", "comment", "hash"],
)
def test_an_undefined_name_is_warned_of_with_its_line(tmp_path, text, name, line):
    message = warning(tmp_path, text)
    assert message.startswith(f"{name} at {tmp_path / 'given'}:{line} is undefined")
    assert "an input with random values" in message


def test_every_way_of_defining_a_name_counts(tmp_path):
    body = f"""%p:2, %q-1 = "new.three"(%x) : ({T}) -> ({T}, {T}, {T})
      %a = arith.addf %p#0, %p#1 : {T}
      %f = scf.for %i = %n to %n step %n iter_args(%sum = %q-1) -> {T} {{
        scf.forall (%j, %k) in (2, 2) {{ "new.use"(%i, %j, %k, %sum) : () -> () }}
        scf.yield %sum : {T}
      }}
      %w = scf.while (%v = %f#0) : ({T}) -> {T} {{ scf.condition(%n) %v : {T} }}
        do {{ ^bb0(%u: {T}): scf.yield %u : {T} }}
      %m = linalg.map ins(%w : {T}) outs(%x : {T}) (%in: f32) {{ linalg.yield %in : f32 }}
      %d = flow.dispatch.workgroups[%n](%m) : ({T}) -> {T} = (%arg: !t) {{ new.use %arg }}
      cf.br ^end(%d : {T}) // %unknown
      ^end(%last: {T}):
      new.print "%d of %s", %last"""
    text = product(body, before=f"func.func private @declared(%named: {T})\n")
    assert "warnings" not in imported(tmp_path, text)[0]


def test_no_reference_program_gets_a_warning(tmp_path, reference_data):
    for program in sorted((reference_data / "golden/linalg").glob("*.mlir")):
        assert "warnings" not in imported(tmp_path, program)[0]
