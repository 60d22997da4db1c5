"""Tensor and memref types, and the sizes that they leave open."""

import re
from dataclasses import dataclass

from shardsim.importers.draft import NotModelledError
from shardsim.importers.mlir.syntax import Aliases, Nodes, inside, joined, split
from shardsim.tensors.dtypes import SPELLINGS, DTypeName

_SHAPE = re.compile(r"((?:(?:\d{1,18}|\?)x)*)([A-Za-z!].*)")
_TILE = re.compile(r"!\w+\.tile<(\d+x\d+),(\w+)>")


@dataclass(frozen=True)
class Shaped:
    kind: str  # tensor or memref
    sizes: tuple[int | None, ...]
    element: str
    extra: Nodes  # a tensor's encoding, or a memref's last layout or memory space

    @property
    def is_tiled(self) -> bool:
        return bool(_TILE.fullmatch(self.element))

    @property
    def dtype(self) -> DTypeName:
        tile = _TILE.fullmatch(self.element)
        if tile and tile[1] != "32x32":
            raise NotModelledError("its tiles are not 32x32")
        if (element := tile[2] if tile else self.element) not in SPELLINGS:
            raise NotModelledError(f"no model of the dtype {element}")
        return SPELLINGS[element]

    @property
    def signature(self) -> tuple[object, ...]:
        return self.kind, self.sizes, self.element


def shaped(nodes: Nodes, aliases: Aliases) -> Shaped | None:
    """None unless it is a ranked tensor or memref."""
    nodes = aliases.resolve(nodes)
    parts = split(inside(nodes, "<"))
    match = parts and nodes[0].text in ("tensor", "memref") and _SHAPE.fullmatch(joined(parts[0]))
    if not match:
        return None
    sizes = tuple(None if size == "?" else int(size) for size in match[1].split("x")[:-1])
    element = joined(aliases[match[2]]) if match[2] in aliases else match[2]
    return Shaped(nodes[0].text, sizes, element, aliases.resolve(parts[-1]) if parts[1:] else [])


class OpenSize:
    """A `?`. Those that an op needs to be equal are joined, and then share one param."""

    def __init__(self) -> None:
        self._joined_to: OpenSize | None = None
        self.loop = ""
        self.known: int | None = None  # from a static size that it must equal

    @property
    def root(self) -> "OpenSize":
        size = self
        while size._joined_to:
            size = size._joined_to
        return size

    def join(self, other: "OpenSize") -> None:
        if (mine := self.root) is not (theirs := other.root):
            theirs._joined_to, mine.known = mine, mine.known or theirs.known
