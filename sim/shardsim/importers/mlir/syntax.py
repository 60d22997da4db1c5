"""MLIR text as words and nested brackets, which can be had without knowing any dialect."""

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
class Node:
    """A word; or an opening bracket, with what lies between it and its partner."""

    text: str
    line: int
    items: list["Node"] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.text}{joined(self.items)}{_CLOSERS.get(self.text, '')}"


Nodes = list[Node]


def parse(text: str, source: str) -> Nodes:
    opened, line = [Node("", 1)], 1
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
            opened[-1].items.append(node := Node(word, line))
            if word in _CLOSERS:
                opened.append(node)
            if len(opened) > MAX_DEPTH:
                problem = f"brackets nest deeper than {MAX_DEPTH} levels"
                raise CapacityError(problem, "give a compiler's own text", (), f"{source}:{line}")
    if len(opened) > 1:
        raise InputError("the text ends too soon", _fix(opened), (), f"{source}:{opened[-1].line}")
    return opened[0].items


def _fix(opened: Nodes) -> str:
    return f"close the '{opened[-1].text}' of line {opened[-1].line}" if opened[1:] else "remove it"


def joined(nodes: Nodes) -> str:
    """Their text, without spaces."""
    return "".join(map(str, nodes))


def split(nodes: Nodes, separator: str = ",") -> list[Nodes]:
    parts: list[Nodes] = [[]]
    for node in nodes:
        if node.text == separator:
            parts.append([])
        else:
            parts[-1].append(node)
    return parts if nodes else []


def after(nodes: Nodes, word: str) -> Nodes:
    """What follows the first such word, or nothing."""
    return next((nodes[at + 1 :] for at, node in enumerate(nodes) if node.text == word), [])


def inside(nodes: Nodes, bracket: str) -> Nodes:
    """What the first such bracket holds, or nothing."""
    return next((node.items for node in nodes if node.text == bracket), [])


def fields(nodes: Nodes) -> dict[str, Nodes]:
    """From `name = value, ...`."""
    return {part[0].text.strip('"'): part[2:] for part in split(nodes) if part}


class Aliases(dict[str, Nodes]):
    def resolve(self, nodes: Nodes) -> Nodes:
        """What a lone `#name` or `!name` stands for. Anything else stands for itself."""
        for _ in range(MAX_DEPTH):
            if len(nodes) != 1 or nodes[0].text not in self:
                break
            nodes = self[nodes[0].text]
        return nodes
