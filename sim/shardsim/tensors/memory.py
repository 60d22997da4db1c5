"""A tensor's `memory` key: the placement that the user requests. What it omits is left open."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from shardsim.config.errors import InputError
from shardsim.config.model import Settings, one_of
from shardsim.config.numbers import Count, Size2D

Buffer = Literal["dram", "l1"]
LayoutKind = Literal["interleaved", "height_sharded", "width_sharded", "block_sharded"]
Orientation = Literal["row_major", "column_major"]
PageKind = Literal["tiles", "rows"]

_SHARD_KEYS = ("shards", "shard_shape", "grid")


class Memory(Settings):
    shorthand: ClassVar = "buffer"

    buffer: (
        Annotated[Buffer, one_of(Buffer, dram_memory_config="dram", l1_memory_config="l1")] | None
    ) = None
    layout: Annotated[LayoutKind, one_of(LayoutKind)] | None = None
    shards: Count | None = None
    shard_shape: Size2D | None = None
    grid: Size2D | None = None
    orientation: Annotated[Orientation, one_of(Orientation, col_major="column_major")] | None = None
    pages: (
        Annotated[
            PageKind,
            one_of(
                PageKind,
                tile="tiles",
                tile_layout="tiles",
                row_major="rows",
                row_major_layout="rows",
            ),
        ]
        | None
    ) = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.layout == "interleaved":
            for key in (*_SHARD_KEYS, "orientation"):
                if getattr(self, key) is not None:
                    fix = f"remove {key}, or use a layout such as width_sharded"
                    raise InputError("an interleaved tensor has no shards", fix, key)
        return self

    @property
    def sizes_shards(self) -> bool:
        """Returns whether any key sets the number, shape or grid of the shards."""
        return any(getattr(self, key) is not None for key in _SHARD_KEYS)

    def filled_from(self, default: "Memory") -> "Memory":
        """Returns this request with the keys that it omits taken from `default`.

        If the two disagree on the buffer or the layout, only `pages` is taken. If this request
        sizes its shards, the default's sizes are not taken.
        """
        given = self.model_dump(exclude_none=True)
        offered = default.model_dump(exclude_none=True)
        if any(key in given and given[key] != offered.get(key) for key in ("buffer", "layout")):
            offered = {"pages": default.pages}
        elif self.sizes_shards:
            offered = {key: value for key, value in offered.items() if key not in _SHARD_KEYS}
        return Memory.model_construct(**(offered | given))
