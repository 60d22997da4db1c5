"""Finds the ops in a block, in generic or custom form.

Only its dialect knows where a custom op ends, so each is taken to end where the next begins.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from shardsim.importers.mlir.syntax import (
    Aliases,
    SyntaxNode,
    SyntaxNodes,
    after,
    fields,
    inside,
    joined,
    split,
    words,
)

_OP_NAME = re.compile(r"[A-Za-z_]\w*(\.[\w$]+)+|module|func|return|call")
_OLD_OPS = ("constant", "alloc", "splat", "dim")  # these once had no dialect
_CONTAINER = re.compile(r"(\w+\.)?(\w+_)?module|(func\.|util\.|builtin\.)?func")
SEGMENT_SIZES = ("operandSegmentSizes", "operand_segment_sizes")
_RESULT_COUNT = re.compile(r"\d{1,5}")


@dataclass(frozen=True)
class Operation:
    """Holds one op as it is written. The generic form is the one with its name in quotes.

    A block's label counts as an op too, whose operands are the block's arguments.
    """

    name: str
    line: int
    results: list[str]  # where `%x:2` gives `%x` and `%x#1`
    is_generic: bool
    nodes: SyntaxNodes  # all that follows its name, except its location

    @property
    def kind(self) -> str:
        """Returns the op's name without its dialect."""
        return self.name.rpartition(".")[2]

    @property
    def is_container(self) -> bool:
        """Returns whether the op is a module or a function."""
        return bool(_CONTAINER.fullmatch(self.name))

    @property
    def is_label(self) -> bool:
        return self.name.startswith("^")

    @cached_property
    def symbol(self) -> str:
        """Returns the `@name` that the op defines or refers to, or "" if there is none."""
        if defined := joined(self.attributes.get("sym_name", [])):
            return "@" + defined.strip('"')
        attributes = [node for value in self.attributes.values() for node in value]
        found = words(attributes if self.is_generic else self.nodes, "@", skip="{")
        return next((word.text.replace('"', "") for word in found), "")

    @cached_property
    def operand_words(self) -> SyntaxNodes:
        """Returns every SSA name after the op's own name, except for those in its regions."""
        regions = {id(region) for region in self.regions}
        nodes = self.nodes[:1] if self.is_generic else self.nodes
        return list(words([node for node in nodes if id(node.items) not in regions], "%"))

    @property
    def operands(self) -> list[str]:
        return [word.text for word in self.operand_words]

    @property
    def outs(self) -> list[str]:
        """Returns the operands that a linalg op updates."""
        if self.is_generic and self.name.startswith("linalg."):
            sizes = "".join(joined(self.attributes.get(key, [])) for key in SEGMENT_SIZES)
            counts = re.findall(r"\b\d{1,5}\b", sizes)
            return self.operands[int(counts[0]) if counts else -1 :]
        return [word.text for word in words(after(self.nodes, "outs")[:1], "%")]

    @property
    def operand_types(self) -> list[SyntaxNodes]:
        """Returns the type of each operand of a generic op."""
        return split(inside(after(self.nodes, ":"), "("))

    @property
    def typed_operands(self) -> tuple[list[str], list[SyntaxNodes]]:
        """Returns the operands' names and types, for a generic op or one with `ins` and `outs`."""
        if self.is_generic:
            return self.operands, self.operand_types
        groups = [inside(after(self.nodes, word)[:1], "(") for word in ("ins", "outs")]
        names = [node.text for group in groups for node in group if node.text.startswith("%")]
        return names, [type for group in groups for type in split(after(group, ":"))]

    @property
    def result_types(self) -> list[SyntaxNodes]:
        types = after(self.nodes, "->") or after(self.nodes, "to")
        return split(types[0].items if types and types[0].text == "(" else types)

    @property
    def properties(self) -> dict[str, SyntaxNodes]:
        """Returns the op's properties, which are written in `<{...}>`."""
        for node in self.nodes:
            if node.text == "<" and _word(node.items, 0) == "{":
                return fields(node.items[0].items)
        return {}

    @cached_property
    def attributes(self) -> dict[str, SyntaxNodes]:
        """Returns the op's attributes, together with its properties."""
        attributes: dict[str, SyntaxNodes] = {}
        for node in self.nodes:
            if node.text == "{" and not _is_region(node):
                attributes |= fields(node.items)
        return attributes | self.properties

    @cached_property
    def regions(self) -> list[SyntaxNodes]:
        within = [item for node in self.nodes if node.text == "(" for item in node.items]
        nodes = within if self.is_generic else self.nodes
        return [node.items for node in nodes if node.text == "{" and _is_region(node)]


def operations(block: SyntaxNodes, aliases: Aliases) -> Iterator[Operation]:
    """Yields the ops of a block, and adds each alias to `aliases` as it is passed.

    Aliases are not collected first, since a file of several tests may define one again.
    """
    starts = [at for at in range(len(block)) if _starts_statement(block, at)]
    for start, stop in pairwise([*starts, len(block)]):
        nodes = block[start:stop]
        if nodes[0].text[0] in "#!":
            aliases[nodes[0].text] = nodes[2:]
        else:
            yield _operation(nodes)


def arguments(nodes: SyntaxNodes) -> dict[str, SyntaxNodes]:
    """Returns each argument's type by its name, from `%name: type {attributes} loc(...), ...`."""
    parts = (_without_location(part) for part in split(nodes))
    return {part[0].text: [node for node in part[2:] if node.text != "{"] for part in parts if part}


def _operation(nodes: SyntaxNodes) -> Operation:
    results = []
    if nodes[0].text.startswith("%"):
        for first, *rest in split(split(nodes, "=")[0]):
            count = int(rest[-1].text) if rest else 1
            results += [first.text, *(f"{first.text}#{at}" for at in range(1, count))]
        nodes = after(nodes, "=")
    name, rest = nodes[0], _without_location(nodes[1:])
    return Operation(name.text.strip('"'), name.line, results, name.text[0] == '"', rest)


def _without_location(nodes: SyntaxNodes) -> SyntaxNodes:
    for at in reversed(range(len(nodes) - 1)):
        if (nodes[at].text, nodes[at + 1].text) == ("loc", "("):
            return nodes[:at] + nodes[at + 2 :]
    return nodes


def _starts_statement(block: SyntaxNodes, at: int) -> bool:
    """Returns whether an alias definition, a block label or an op starts at `at`."""
    word, before = block[at].text, _word(block, at - 1)
    if word[0] in "#!":
        return _word(block, at + 1) == "=" and before not in ("=", ":")
    if word[0] == "%":
        return before != "," and _starts_results(block, at)
    if word[0] == "^":  # a branch names a block too, but no colon follows
        return _word(block, at + (2 if _word(block, at + 1) == "(" else 1)) == ":"
    return before != "=" and _names_op(block, at)


def _starts_results(block: SyntaxNodes, at: int) -> bool:
    """Returns whether results and an op's name, such as `%a, %b:2 = name`, start at `at`."""
    while _word(block, at).startswith("%"):
        has_count = _word(block, at + 1) == ":" and _RESULT_COUNT.fullmatch(_word(block, at + 2))
        at += 3 if has_count else 1
        if _word(block, at) != ",":
            is_op = _names_op(block, at + 1) or _word(block, at + 1) in _OLD_OPS
            return _word(block, at) == "=" and is_op
        at += 1
    return False


def _names_op(block: SyntaxNodes, at: int) -> bool:
    """Returns whether the word at `at` is the name of an op, in generic or custom form."""
    word = _word(block, at)
    if word.startswith('"'):
        return _word(block, at + 1) == "(" and "." in word
    return bool(_OP_NAME.fullmatch(word))


def _is_region(braces: SyntaxNode) -> bool:
    """Returns whether the braces hold a region, and not a dictionary of attributes."""
    items = braces.items
    is_entry = _word(items, 1) in ("=", ",") or (len(items) == 1 and items[0].text != "return")
    return bool(items) and (items[0].text[0] in "%^#!" or not is_entry)


def _word(block: SyntaxNodes, at: int) -> str:
    """Returns the text of the node at `at`, or "" outside the block."""
    return block[at].text if 0 <= at < len(block) else ""
