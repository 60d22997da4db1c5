"""Parses MLIR text into words and nested brackets, which needs no knowledge of any dialect."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from shardsim.config.errors import CapacityError, InputError

MAX_DEPTH = 100

_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
# MLIR has only `//` comments, but ops that are typed inside the other two kinds must not run.
_TOKEN = re.compile(
    r"""(?P<skipped>\s+|//[^\n]*|/\*.*?\*/|\#(?![\w$."<])[^\n]*|\{-\#.*?\#-\})
    | @?"(?:[^"\\\n]++|\\.)*+"
    | ->|=>|>=|<=
    | %[\w$.-](?:[\w$.]|-(?!>))*+(?:\#\d+)?
    | [@#!^]?[\w$.?*]+
    | \S""",
    re.VERBOSE | re.DOTALL,
)
_RESOURCE = re.compile(r'(?:"([^"\n]*+)"|(?<![\w$.-])([\w$.-]++))\s*:\s*"0x([^"]*+)"')
_SPLIT_MARKER = "// -----"


@dataclass(slots=True)
class SyntaxNode:
    """Holds a word, or an opening bracket with all that lies between it and its closing bracket."""

    text: str
    line: int
    items: list["SyntaxNode"] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.text}{joined(self.items)}{_CLOSERS.get(self.text, '')}"


SyntaxNodes = list[SyntaxNode]


@dataclass
class Section:
    """Holds the part of a file between two `// -----` markers, which has its own symbols."""

    nodes: SyntaxNodes = field(default_factory=list)
    resources: dict[str, str] = field(default_factory=dict)  # each blob's hexadecimal digits


def parse(text: str, source: str) -> list[Section]:
    """Returns the sections of the text, and refuses brackets that do not match."""
    sections = [Section()]
    opened, line = [SyntaxNode("", 1, sections[0].nodes)], 1
    for match in _TOKEN.finditer(text):
        word = match[0]
        if match["skipped"]:
            line += word.count("\n")
            if word.startswith("{-#"):
                blobs = _RESOURCE.findall(word)
                sections[-1].resources |= {quoted or bare: blob for quoted, bare, blob in blobs}
            elif word.startswith(_SPLIT_MARKER) and len(opened) == 1:
                sections.append(Section())
                opened = [SyntaxNode("", line, sections[-1].nodes)]
        elif word in _CLOSERS.values():
            if _CLOSERS.get(opened[-1].text) != word:
                raise InputError(
                    f"this '{word}' closes nothing", _fix(opened), (), f"{source}:{line}"
                )
            opened.pop()
        else:
            word = word.removesuffix("#0") if word[0] == "%" else word  # `%x#0` is `%x`
            opened[-1].items.append(node := SyntaxNode(word, line))
            if word in _CLOSERS:
                opened.append(node)
            if len(opened) > MAX_DEPTH:
                problem = f"brackets nest deeper than {MAX_DEPTH} levels"
                raise CapacityError(problem, "give a compiler's own text", (), f"{source}:{line}")
    if len(opened) > 1:
        raise InputError("the text ends too soon", _fix(opened), (), f"{source}:{opened[-1].line}")
    return sections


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


def words(nodes: SyntaxNodes, sigil: str, skip: str = "") -> Iterator[SyntaxNode]:
    """Yields the names that start with `sigil` at any depth, except inside the bracket `skip`."""
    for node in nodes:
        if node.text.startswith(sigil) and node.text != sigil:
            yield node
        elif node.items and node.text != skip:
            yield from words(node.items, sigil, skip)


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
