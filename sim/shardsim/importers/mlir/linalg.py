"""Imports linalg's matmuls.

What MLIR's verifier refuses is refused here too, by an `InputError`.
"""

import re
from collections import defaultdict

from shardsim.config.errors import InputError
from shardsim.importers.draft import Entry, Value
from shardsim.importers.mlir.operations import SEGMENT_SIZES, Operation, arguments, operations
from shardsim.importers.mlir.scope import FunctionScope
from shardsim.importers.mlir.syntax import Aliases, inside, joined, split
from shardsim.importers.mlir.types import OpenSize, Shaped, shaped
from shardsim.ops.matmul.maps import BATCHED, PLAIN, Maps, parse_maps, split_maps

MATMULS: dict[str, Maps] = {
    "linalg.matmul": PLAIN,
    "linalg.matmul_transpose_a": ("km", "kn", "mn"),
    "linalg.matmul_transpose_b": ("mk", "nk", "mn"),
    "linalg.batch_matmul": BATCHED,
    "linalg.batch_matmul_transpose_a": ("bkm", "bkn", "bmn"),
    "linalg.batch_matmul_transpose_b": ("bmk", "bnk", "bmn"),
    "linalg.matvec": ("mk", "k", "m"),
    "linalg.vecmat": ("k", "kn", "n"),
    "linalg.dot": ("k", "k", ""),
    "linalg.batch_matvec": ("bmk", "bk", "bm"),
    "linalg.batch_vecmat": ("bk", "bkn", "bn"),
}
# These maps add a loop of size 1. A lone vector is always a row, so that chains need no reshape.
VECTOR_MAPS: dict[str, Maps] = {
    "linalg.matvec": ("mk", "nk", "nm"),
    "linalg.vecmat": PLAIN,
    "linalg.dot": ("mk", "nk", "mn"),
    "linalg.batch_matvec": BATCHED,
    "linalg.batch_vecmat": BATCHED,
}
_ROLES = ("lhs", "rhs", "init")
_FORM = "write ins(%a, %b : TYPE, TYPE) outs(%c : TYPE), and -> TYPE for tensors"
_CASTS = {
    **dict.fromkeys(("arith.extsi", "arith.sitofp", "arith.fptosi"), "cast_signed"),
    **dict.fromkeys(("arith.extui", "arith.uitofp", "arith.fptoui"), "cast_unsigned"),
    **dict.fromkeys(("arith.extf", "arith.truncf", "arith.trunci", "arith.convertf"), ""),
}
_BODIES = (["arith.mulf", "arith.addf"], ["arith.muli", "arith.addi"], ["arith.andi", "arith.ori"])


def matmul(op: Operation, scope: FunctionScope, entry: Entry) -> None:
    """Fills in `entry` from one of the ops in `MATMULS`."""
    names, types = _checked_operands(op, scope.aliases)
    maps, cast = _maps(op, scope.aliases), _cast(op, scope.aliases)
    keys = [
        {
            "shape": [OpenSize() if size is None else size for size in type.sizes],
            "dtype": type.dtype,
        }
        for type in types
    ]
    lhs, rhs, init = map(scope.use, names, keys)
    _match_sizes([lhs, rhs, init], maps)
    in_place = types[2].kind == "memref"
    if in_place and init in (lhs, rhs):
        raise InputError("one buffer is both an input and init", "give init a buffer of its own")
    entry.output.keys = {"shape": list(init.keys["shape"]), "dtype": init.keys["dtype"]}
    if in_place:
        scope.overwrite(names[2], entry.output, op)
    # A compiler folds a fill of zeros into the matmul, which then reads no init.
    start = scope.numbers(init)
    is_zero = start is not None and not start.ndim and not start
    is_folded = is_zero and set(maps[2]) <= set(maps[0] + maps[1])
    maps = VECTOR_MAPS.get(op.name, maps)
    entry.op = {
        "op": "matmul",
        "lhs": lhs,
        "rhs": rhs,
        **({"dtype": init.keys["dtype"]} if is_folded else {"init": init}),
        "indexing_maps": None if maps == PLAIN else "{},{}->{}".format(*maps),
        "cast": cast if cast == "cast_unsigned" else None,
        "in_place": True if in_place and not is_folded else None,
    }


def _checked_operands(op: Operation, aliases: Aliases) -> tuple[list[str], list[Shaped]]:
    """Returns the names and types of lhs, rhs and init, and refuses what the verifier would."""
    names, written = op.typed_operands
    if len(names) != len(_ROLES) or len(written) != len(_ROLES):
        raise InputError("it needs two inputs and an init, each with a type", _FORM)
    if op.is_generic and not any(name in op.attributes for name in SEGMENT_SIZES):
        fix = "add operandSegmentSizes = array<i32: 2, 1>"
        raise InputError("nothing tells its inputs from its output", fix)
    types = []
    for role, nodes in zip(_ROLES, written, strict=True):
        type = shaped(nodes, aliases)
        if type is None or re.match(r"[su]i\d|index", type.element):
            fix = "use a ranked tensor or memref of floats or signless integers, as tensor<3x7xi8>"
            raise InputError(f"{joined(nodes)} is no type for a matmul", fix, role)
        types.append(type)
    if len({type.kind for type in types}) > 1:
        raise InputError("tensors and memrefs are mixed", "use one kind for all three")
    results = [shaped(nodes, aliases) for nodes in op.result_types]
    is_tensor = types[2].kind == "tensor"
    expected = [types[2].signature] if is_tensor else []
    if [result.signature if result else None for result in results] != expected:
        fix = f"end it with -> {joined(written[2])}" if is_tensor else "remove it"
        raise InputError("a tensor's result has init's type, and a memref has none", fix)
    return names, types


def _maps(op: Operation, aliases: Aliases) -> Maps:
    """Returns the op's indexing maps: those written, or else those that its name implies."""
    words = [node.text for node in op.nodes]
    written = op.attributes.get("indexing_maps")
    if not op.is_generic:
        if written is not None or "indexing_maps" in words[1:]:
            fix = f"write {op.name} indexing_maps = [...] ins(...)"
            raise InputError("the maps must follow the op's name, outside any braces", fix)
        written = op.nodes[2:3] if words[:1] == ["indexing_maps"] else None
    if written is None:
        return MATMULS[op.name]
    if op.name in VECTOR_MAPS:
        raise InputError("it takes no indexing_maps", "remove them, or use linalg.matmul")
    each = split(inside(aliases.resolve(written), "["))
    maps = split_maps(parse_maps([joined(aliases.resolve(nodes)) for nodes in each]))
    if len(maps[2]) != len(MATMULS[op.name][2]):
        fix = "use 3 loops for linalg.matmul, and 4 for linalg.batch_matmul"
        raise InputError("the maps have the wrong number of loops", fix, "indexing_maps")
    return maps


def _cast(op: Operation, aliases: Aliases) -> str:
    """Returns `cast_signed` or `cast_unsigned`, as the op's body casts, since that is what runs."""
    fix = "write {cast = #linalg.type_fn<cast_unsigned>}, or cast_signed"
    casts = set()
    if "cast" in op.attributes or any(node.text == "cast" for node in op.nodes):
        text = joined(aliases.resolve(op.attributes.get("cast", [])))
        if not (match := re.fullmatch(r"#linalg\.type_fn<(cast_(?:un)?signed)>", text)):
            raise InputError("this is not a cast", fix, "cast")
        casts.add(match[1])
    if op.is_generic:
        casts |= _body_casts(op, aliases)
    elif "cast" in op.properties or op.name in VECTOR_MAPS:
        # Such a cast does not reach the body that the parser builds.
        casts.add("cast_signed")
    if len(casts) > 1:
        raise InputError("the body's conversions contradict the cast", fix, "cast")
    return next(iter(casts), "cast_signed")


def _body_casts(op: Operation, aliases: Aliases) -> set[str]:
    """Returns the kinds of cast in a generic op's body, which must multiply and add."""
    body = next(iter(op.regions), [])
    ops = operations(body, aliases)
    steps = [step.name for step in ops if not step.is_label and step.name != "linalg.yield"]
    is_product = [step for step in steps if step not in _CASTS] in _BODIES
    if not is_product or len(arguments(inside(body, "("))) != len(_ROLES):
        raise InputError("its body does not multiply and add", "use the custom form, with no body")
    return {_CASTS[step] for step in steps if _CASTS.get(step)}


def _match_sizes(operands: list[Value], maps: Maps) -> None:
    """Checks that the operands agree on each loop's size, and joins the loop's open sizes."""
    by_loop = defaultdict(list)
    for role, value, loops in zip(_ROLES, operands, maps, strict=True):
        shape = value.keys["shape"]
        if len(shape) != len(loops):
            problem = f"it has {len(shape)} axes, and is indexed by ({', '.join(loops)})"
            raise InputError(problem, f"give it {len(loops)}, or set indexing_maps", role)
        for loop, size in zip(loops, shape, strict=True):
            by_loop[loop].append(size)
    for loop, sizes in by_loop.items():
        open_sizes = [size for size in sizes if isinstance(size, OpenSize)]
        fixed = (size.root.known if isinstance(size, OpenSize) else size for size in sizes)
        known = {size for size in fixed if size is not None}
        if len(known) > 1:
            problem = f"its operands disagree on {loop.upper()}: {sorted(known)}"
            raise InputError(problem, "make them equal, or set indexing_maps for a transpose")
        for size in open_sizes:
            open_sizes[0].join(size)
            size.root.known = next(iter(known), None)
            size.root.loop = size.root.loop or loop
