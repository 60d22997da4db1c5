"""Parses MLIR text into words and nested brackets, which needs no knowledge of any dialect."""

import re
from dataclasses import dataclass, field

from shardsim.config.errors import CapacityError, InputError

MAX_DEPTH = 100

_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_TOKEN = re.compile(
    r"""(?P<skipped>\s+|//[^\n]*|\{-\#.*?\#-\})
    | "(?:[^"\\\n]|\\.)*+"
    | ->|>=|<=
    | %[\w$.]+(?:-(?!>)[\w$.]*)*(?:\#\d+)?
    | [@#!^]?[\w$.?*]+
    | \S""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(slots=True)
class SyntaxNode:
    """Holds a word, or an opening bracket with all that lies between it and its closing bracket."""

    text: str
    line: int
    items: list["SyntaxNode"] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.text}{joined(self.items)}{_CLOSERS.get(self.text, '')}"


SyntaxNodes = list[SyntaxNode]


def parse(text: str, source: str) -> SyntaxNodes:
    """Returns the top-level nodes of the text, and refuses brackets that do not match."""
    opened, line = [SyntaxNode("", 1)], 1
    for match in _TOKEN.finditer(text):
        word = match[0]
        if match["skipped"]:
            line += word.count("\n")
        elif word in _CLOSERS.values():
            if _CLOSERS.get(opened[-1].text) != word:
                raise InputError(
                    f"this '{word}' closes nothing", _fix(opened), (), f"{source}:{line}"
                )
            opened.pop()
        else:
            opened[-1].items.append(node := SyntaxNode(word, line))
            if word in _CLOSERS:
                opened.append(node)
            if len(opened) > MAX_DEPTH:
                problem = f"brackets nest deeper than {MAX_DEPTH} levels"
                raise CapacityError(problem, "give a compiler's own text", (), f"{source}:{line}")
    if len(opened) > 1:
        raise InputError("the text ends too soon", _fix(opened), (), f"{source}:{opened[-1].line}")
    return opened[0].items


def _fix(opened: SyntaxNodes) -> str:
    if len(opened) == 1:  # only the root, which is no bracket
        return "remove it"
    return f"close the '{opened[-1].text}' of line {opened[-1].line}"


def joined(nodes: SyntaxNodes) -> str:
    """Returns the text of the nodes, without spaces."""
    return "".join(map(str, nodes))


def split(nodes: SyntaxNodes, separator: str = ",") -> list[SyntaxNodes]:
    """Returns the runs of nodes between separators, or an empty list if there are no nodes."""
    parts: list[SyntaxNodes] = [[]]
    for node in nodes:
        if node.text == separator:
            parts.append([])
        else:
            parts[-1].append(node)
    return parts if nodes else []


def after(nodes: SyntaxNodes, word: str) -> SyntaxNodes:
    """Returns the nodes that follow the first `word`, or an empty list if it is absent."""
    return next((nodes[at + 1 :] for at, node in enumerate(nodes) if node.text == word), [])


def inside(nodes: SyntaxNodes, bracket: str) -> SyntaxNodes:
    """Returns the nodes inside the first `bracket`, or an empty list if it is absent."""
    return next((node.items for node in nodes if node.text == bracket), [])


def fields(nodes: SyntaxNodes) -> dict[str, SyntaxNodes]:
    """Returns each value by its name, from `name = value, ...`."""
    return {part[0].text.strip('"'): part[2:] for part in split(nodes) if part}


class Aliases(dict[str, SyntaxNodes]):
    """Holds the definition of each `#name` and `!name` seen so far."""

    def resolve(self, nodes: SyntaxNodes) -> SyntaxNodes:
        """Returns what a lone `#name` or `!name` stands for, and any other nodes unchanged."""
        for _ in range(MAX_DEPTH):
            if len(nodes) != 1 or nodes[0].text not in self:
                break
            nodes = self[nodes[0].text]
        return nodes
