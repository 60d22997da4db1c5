"""The short ways to write a mapping or a list, and what each stands for."""

import re
from typing import Any

from shardsim.config.errors import Key

# A bare value at one of these keys is short for a mapping with one key: `silu` for `{kind: silu}`.
SHORT_FORMS = dict.fromkeys(("program", "fill", "optimizer", "fn", "fused_activation"), "kind")
SHORT_FORMS |= dict.fromkeys(("memory", "memcfg", "lhs_memory", "result_memory"), "buffer")


def sizes(value: object) -> object:
    """Lets sizes be written 8x8 or (8, 8) as well as [8, 8], and one alone without brackets."""
    if not isinstance(value, str):
        return [value] if isinstance(value, int | float) else value
    if re.fullmatch(r"\d+( *[xX\u00d7] *\d+)+", value):
        return re.findall(r"\d+", value)
    if re.fullmatch(r"\(.*,.*\)", value):
        return [part for part in value[1:-1].split(",") if part.strip()]
    return [value]


def long_form(key: Key, value: Any, *, wants_list: bool) -> Any:
    """Returns the mapping or the list that a value stands for, so that a part of it can be set."""
    if value is None:
        return {}
    if isinstance(value, dict | list):
        return value
    if wants_list:
        return sizes(value)
    part = "next" if key[-2:-1] == ("carry",) else SHORT_FORMS.get(str(key[-1]))
    return {part: value} if part else value
