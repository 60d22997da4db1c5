"""Parses indexing maps, which say which loops index each operand. Only a loop's position counts."""

import re

from shardsim.config.errors import InputError

# Each map is a string of loops, outermost axis first: b(atch), m, n, k.
Maps = tuple[str, str, str]

PLAIN: Maps = ("mk", "kn", "mn")
BATCHED: Maps = ("bmk", "bkn", "bmn")

_OPERANDS = ("lhs", "rhs", "output")
_ALLOWED = {
    "mnk": (("mk", "km", "k"), ("kn", "nk", "k"), ("mn", "nm")),
    "bmnk": (("bmk", "bkm", "mk", "bk", "k"), ("bkn", "bnk", "kn", "bk", "k"), ("bmn",)),
}
# linalg has no maps for these, but TT-NN can transpose one matrix that serves every batch.
_ALSO_IN_SHORT_FORM = {"mnk": ((), (), ()), "bmnk": (("km",), ("nk",), ())}
_AFFINE = re.compile(r"(?:affine_map<)?\(([\w,]*)\)->\(([^()]*)\)>?")
_SHORT = re.compile(r"([a-z]*),([a-z]*)->([a-z]*)")
_EXAMPLE = "write it like km,kn->mn, or as three 'affine_map<(m, n, k) -> (m, k)>' strings"


def parse_maps(value: object) -> str:
    """Returns `indexing_maps` in the short form, after checking them in short or affine form."""
    if isinstance(value, str):
        match = _SHORT.fullmatch("".join(value.lower().split()))
        if not match:
            raise InputError(f"cannot read '{value}' as indexing maps", _EXAMPLE)
        maps = list(match.groups())
        loops = "bmnk" if "b" in value.lower() else "mnk"
    elif isinstance(value, list | tuple) and len(value) == len(_OPERANDS):
        parsed = [_parse_affine(text) for text in value]
        maps = [used for _, used in parsed]
        loops = parsed[0][0]
        if any(declared != loops for declared, _ in parsed):
            raise InputError("the maps have different numbers of loops", _EXAMPLE)
    else:
        raise InputError("there must be three maps: lhs, rhs and output", _EXAMPLE)
    for index, (operand, used) in enumerate(zip(_OPERANDS, maps, strict=True)):
        more = _ALSO_IN_SHORT_FORM[loops][index] if isinstance(value, str) else ()
        allowed = (*_ALLOWED[loops][index], *more)
        if used not in allowed:
            raise InputError(
                f"the {operand} cannot be indexed by ({', '.join(used)})",
                f"use one of {', '.join(allowed)}; the loops are ({', '.join(loops)}), by position",
            )
    return "{},{}->{}".format(*maps)


def split_maps(short: str) -> Maps:
    """Returns the loops of lhs, rhs and the output, from a short form such as `mk,kn->mn`."""
    lhs, rhs, out = re.split(",|->", short)
    return lhs, rhs, out


def _parse_affine(text: object) -> tuple[str, str]:
    """Returns the loops that an affine map declares, and those of its result."""
    match = _AFFINE.fullmatch("".join(str(text).split()))
    if not match:
        raise InputError(f"{text!r} is not an affine map of plain loops", _EXAMPLE)
    names, results = (part.split(",") if part else [] for part in match.groups())
    if len(names) not in (3, 4) or len(set(names)) < len(names):
        raise InputError(f"{text!r} must have 3 different loops, or 4 with a batch", _EXAMPLE)
    loops = "bmnk" if len(names) == 4 else "mnk"
    for result in results:
        if result not in names:
            raise InputError(f"'{result}' in {text!r} is not one of its loops", _EXAMPLE)
    return loops, "".join(loops[names.index(result)] for result in results)
