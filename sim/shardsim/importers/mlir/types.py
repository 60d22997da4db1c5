"""Reads tensor and memref types, and the sizes that they leave open."""

import re
from dataclasses import dataclass

from shardsim.importers.draft import NotModelledError
from shardsim.importers.mlir.syntax import Aliases, SyntaxNodes, inside, joined, split
from shardsim.tensors.dtypes import SPELLINGS, DTypeName

_SHAPE = re.compile(r"((?:(?:\d{1,18}|\?)x)*)([A-Za-z!].*)")
_TILE = re.compile(r"!\w+\.tile<(\d+x\d+),(\w+)>")


@dataclass(frozen=True)
class Shaped:
    """Describes a ranked tensor or memref type, in which a size of None is a `?`."""

    kind: str  # tensor or memref
    sizes: tuple[int | None, ...]
    element: str
    extra: SyntaxNodes  # a tensor's encoding, or a memref's last layout or memory space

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
        """Returns the parts in which two types must agree to count as the same."""
        return self.kind, self.sizes, self.element


def shaped(nodes: SyntaxNodes, aliases: Aliases) -> Shaped | None:
    """Returns the type that the nodes spell, or None unless it is a ranked tensor or memref."""
    nodes = aliases.resolve(nodes)
    parts = split(inside(nodes, "<"))
    if not parts or nodes[0].text not in ("tensor", "memref"):
        return None
    match = _SHAPE.fullmatch(joined(parts[0]))
    if not match:
        return None
    sizes = tuple(None if size == "?" else int(size) for size in match[1].split("x")[:-1])
    element = joined(aliases[match[2]]) if match[2] in aliases else match[2]
    extra = aliases.resolve(parts[-1]) if len(parts) > 1 else []
    return Shaped(nodes[0].text, sizes, element, extra)


class OpenSize:
    """Stands for a size written as `?`. Sizes that an op needs to be equal share a param."""

    def __init__(self) -> None:
        self._joined_to: OpenSize | None = None
        self.loop = ""
        self.known: int | None = None  # from a static size that it must equal

    @property
    def root(self) -> "OpenSize":
        """Returns the one size that stands for all that are joined to this one."""
        size = self
        while size._joined_to:
            size = size._joined_to
        return size

    def join(self, other: "OpenSize") -> None:
        mine, theirs = self.root, other.root
        if mine is not theirs:
            theirs._joined_to = mine
            mine.known = mine.known or theirs.known
