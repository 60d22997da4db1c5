"""Holds what the 1D and 2D programs share: each core computes one rectangle of the output.

Cores that need the same blocks of an operand get them by one multicast.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Generator, Iterator
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from shardsim.config.errors import CapacityError, InputError, under
from shardsim.config.integers import ceil_div, largest_divisor
from shardsim.ops.context import TILES, Memories, Need
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.ops.matmul.problem import LHS, OUT, RHS, Problem
from shardsim.ops.matmul.programs.base import MatmulRequest, Program, Settings, shards_l1
from shardsim.ops.matmul.programs.blocks import Blocks
from shardsim.ops.matmul.programs.keys import BlockKeys, ShareKeys
from shardsim.ops.matmul.split import Blocking, Feed, Share, WorkSplit
from shardsim.ops.plan import OUTPUT, Arrangements
from shardsim.tensors.dtypes import TILE
from shardsim.tensors.layout import Layout, lay_out
from shardsim.tensors.memory import LayoutKind, Memory, Orientation
from shardsim.tensors.values import TensorType


class MulticastKeys(BlockKeys, ShareKeys):
    fuse_batch: bool | None = None


Keys = TypeVar("Keys", bound=MulticastKeys)


class MulticastProgram(Program[Keys]):
    """Gives each core a share of the output, and multicasts the operands that cores have in common.

    A subclass says how the shares lie on the grid, which one key of its own decides.
    """

    direction_key: ClassVar[str]

    @abstractmethod
    def direction(self, memories: Memories) -> bool:
        """Returns the value of that key, as given or as suits the tensors."""

    @property
    @abstractmethod
    def room(self) -> tuple[int, int]:
        """Returns how many shares fit down and across the output."""

    @property
    @abstractmethod
    def sharding(self) -> LayoutKind:
        """Returns the kind of sharding that the program can use for lhs and the output."""

    @abstractmethod
    def share(self, row: int, column: int, lhs: Layout) -> tuple[int, tuple[int, int]]:
        """Returns the core of the share at that place in the output, and the networks it uses."""

    @abstractmethod
    def usual_k_step(self, lhs: Layout) -> int:
        """Returns the widest K step that TT-NN would choose."""

    @classmethod
    @abstractmethod
    def arrangements(cls, request: MatmulRequest) -> Iterator[Settings]:
        """Yields the grids and directions that are worth a thought."""

    @property
    def least_steps_to_add_in_l1(self) -> int:
        return 2

    @property
    def orientation(self) -> Orientation:
        return "row_major"

    def layouts(self, memories: Memories) -> Generator[Need, Layout, Keys]:
        program, request = self._settled(memories), self.request
        lhs = program._memory_for(request.requested_lhs(memories), LHS)
        yield request.lhs_need(lhs, program.check_lhs)
        yield from request.weight_needs()
        suitable = program._memory_for(request.requested_output(memories), OUT)
        yield from request.result_needs(request.memory.filled_from(suitable), program._check_output)
        return program.keys

    def plans(self, tensors: Arrangements, l1_room_bytes: int) -> Iterator[MatmulPlan]:
        request, lhs = self.request, tensors["lhs"].layout
        fuse_batch = fuses_batch(request.problem, self.keys)
        blocks = Blocks(
            request,
            self.keys,
            self.per_core,
            lhs,
            tensors[OUTPUT].layout,
            is_only_share=fuse_batch,
            uses_lhs_in_place=lhs.in_l1_shards and self.sharding == "height_sharded",
            usual_k_step=self.usual_k_step(lhs),
            least_steps_to_add_in_l1=self.least_steps_to_add_in_l1,
        )
        shares = self._shares(lhs)
        lines = self._lines(shares, LHS), self._lines(shares, RHS)
        for blocking in blocks.fitting(l1_room_bytes):
            k_starts = range(0, request.problem.tiles("k"), blocking.k_step)
            split = WorkSplit(
                request.problem,
                blocks.numerics_for(blocking.k_step),
                blocking,
                shares,
                (self._feeds(lines[LHS], k_starts, lhs), self._feeds(lines[RHS], k_starts)),
                blocks.size_bytes(blocking.block, blocking.k_step),
                fuse_batch,
            )
            yield MatmulPlan(request.floor, tensors, request.whole, split, self._settings(blocking))

    @classmethod
    def variants(cls, request: MatmulRequest) -> Iterator[Settings]:
        """Yields each arrangement, and each with the batches apart if TT-NN could not fuse them."""
        problem = request.problem
        for keys in cls.arrangements(request):
            yield keys
            if problem.is_batched(LHS) and not (problem.is_plain(LHS) or problem.is_batched(RHS)):
                yield keys | {"fuse_batch": False}

    def shardings(self) -> Iterator[Settings]:
        yield {"layout": self.sharding}

    @property
    def grid(self) -> tuple[int, int]:
        """Returns the columns and rows of cores that the program may use."""
        return self.request.grid(self.keys.grid)

    @property
    def tiles(self) -> tuple[int, int]:
        return output_tiles(self.request.problem, self.keys)

    @property
    def per_core(self) -> tuple[int, int]:
        """Returns the rows and columns of tiles in a share, once the keys are settled."""
        assert self.keys.per_core_m
        assert self.keys.per_core_n
        return self.keys.per_core_m, self.keys.per_core_n

    @property
    def counts(self) -> tuple[int, int]:
        """Returns how many shares there are down and across the output."""
        down, across = map(ceil_div, self.tiles, self.per_core)
        return down, across

    def check_lhs(self, layout: Layout) -> None:
        if not layout.in_l1_shards:
            return
        self.check_shards(layout, LHS, self.sharding)
        k_step, k_tiles = self.keys.in0_block_w, self.request.problem.tiles("k")
        if k_step and k_tiles % k_step == 0 and layout.shard_pages[1] % k_step:
            raise InputError(
                f"in0_block_w {k_step} does not divide its {layout.shard_pages[1]}-tile shards",
                f"use in0_block_w: {largest_divisor(layout.shard_pages[1], k_step)}",
            )

    def check_shards(self, layout: Layout, operand: int, kind: LayoutKind) -> None:
        """Refuses shards in L1 that are not of that kind, or do not match the cores' shares."""
        if not self._can_shard(operand):
            problem = "shards in L1 need fuse_batch, and no transpose or broadcast"
            raise InputError(problem, "use layout: interleaved")
        if layout.kind != kind:
            problem = f"this {self.kind} program cannot use a {layout.kind} tensor"
            raise InputError(problem, f"use layout: {kind} or interleaved")
        axes = (0,) if operand == LHS else (0, 1)
        for axis in axes:
            share = self.per_core[axis]
            if layout.shard_pages[axis] not in (share, min(share, self.tiles[axis])):
                raise InputError(
                    f"shards of {list(layout.shard_pages)} tiles do not match per_core_m and "
                    f"per_core_n, which are {list(self.per_core)}",
                    f"use memory: {{layout: {kind}}}, and the shards will be made to match",
                )

    def _with(self, keys: dict[str, Any]) -> Self:
        return type(self)(self.request, self.keys.model_copy(update=keys))

    def _settled(self, memories: Memories) -> Self:
        """Returns the program with its direction and the size of its shares filled in."""
        program = self._with({self.direction_key: self.direction(memories)})
        tiles, implied = self.tiles, self._implied_share(memories)
        for axis, key in enumerate(("per_core_m", "per_core_n")):
            room = program.room[axis]
            least = ceil_div(tiles[axis], room)
            share = getattr(self.keys, key) or max(implied[axis], least)
            if share < least:
                raise CapacityError(
                    f"{tiles[axis]} tiles in shares of {share} need {ceil_div(tiles[axis], share)} "
                    f"cores, and this program has {room} in that direction",
                    f"use {least} or more",
                    ("program", key),
                )
            if share > 2 * tiles[axis] + TILE:
                problem = f"the output has only {tiles[axis]} tiles in that direction"
                raise InputError(problem, f"use {least} to {tiles[axis]}", ("program", key))
            program = program._with({key: share})
        return program

    def _implied_share(self, memories: Memories) -> tuple[int, int]:
        """Returns the share that the tensors' own shards imply, in tiles, or 0 where none does."""
        request, rows, columns = self.request, 0, 0
        requested = request.requested_output(memories)
        if shards_l1(requested) and requested.sizes_shards:
            type = TensorType(request.problem.output_shape, request.numerics.out)
            with under(request.memory_key):
                layout = lay_out(type, requested, request.floor.buffers)
            rows, columns = (ceil_div(size, TILE) for size in layout.shard_shape)
        lhs = request.fixed_lhs(memories)
        if lhs and lhs.in_l1_shards and lhs.kind != "width_sharded":
            rows = ceil_div(lhs.shard_shape[0], TILE)
        return rows, columns

    def _memory_for(self, requested: Memory, operand: int) -> Memory:
        """Returns shards that suit the grid if that sharding is requested, or else plain tiles."""
        if requested.layout != self.sharding or not self._can_shard(operand):
            return TILES
        height, width = self.per_core
        if operand == LHS:
            k_tiles, k_step = self.request.problem.tiles("k"), self.keys.in0_block_w or 1
            steps = k_tiles // k_step if k_tiles % k_step == 0 else k_tiles
            width = k_tiles // largest_divisor(steps, self.counts[1])
        if self.sharding == "width_sharded":
            height = self.tiles[0]
        if self.sharding == "height_sharded" and operand == OUT:
            width = self.tiles[1]
        return Memory(
            buffer="l1",
            layout=self.sharding,
            shard_shape=(height * TILE, width * TILE),
            grid=self.grid,
            orientation=self.orientation,
            pages="tiles",
        )

    def _check_output(self, layout: Layout) -> None:
        if layout.in_l1_shards:
            self.check_shards(layout, OUT, self.sharding)

    def _can_shard(self, operand: int) -> bool:
        problem = self.request.problem
        is_whole = problem.is_plain(operand) and not problem.is_repeated(operand)
        return fuses_batch(problem, self.keys) and is_whole

    def _shares(self, lhs: Layout) -> list[Share]:
        (down, across), (height, width), shares = self.counts, self.per_core, []
        for row in range(down):
            for column in range(across):
                core, networks = self.share(row, column, lhs)
                shares.append(Share(core, row * height, column * width, networks))
        return shares

    def _lines(self, shares: list[Share], operand: int) -> list[Feed]:
        """Returns a feed, as yet with no senders, for each group that needs the same blocks."""
        groups = defaultdict(list)
        for share in shares:
            groups[share.row if operand == LHS else share.column].append(share.core)
        rectangle = self.request.floor.rectangle
        return [Feed(tuple(cores), (), start, rectangle(cores)) for start, cores in groups.items()]

    def _feeds(self, lines: list[Feed], k_starts: range, lhs: Layout | None = None) -> list[Feed]:
        """Has the first core of each line read and send, unless the holders of lhs's shards do."""
        feeds = []
        for line in lines:
            senders = line.receivers[:1] * len(k_starts)
            if lhs and lhs.in_l1_shards and self.sharding != "height_sharded":
                senders = tuple(lhs.locate(np.array(line.start), np.array(k_starts))[0].tolist())
            is_shared = len({*line.receivers, *senders}) > 1
            feeds.append(
                Feed(line.receivers, senders, line.start, line.rectangle if is_shared else ())
            )
        return feeds

    def _settings(self, blocking: Blocking) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "grid": list(self.grid),
            "per_core_m": self.per_core[0],
            "per_core_n": self.per_core[1],
            self.direction_key: getattr(self.keys, self.direction_key),
            "fuse_batch": fuses_batch(self.request.problem, self.keys),
            **blocking.keys,
        }


def fuses_batch(problem: Problem, keys: MulticastKeys) -> bool:
    """Tells whether batches fold into M, which they can unless each has its own rhs."""
    possible = problem.sizes["b"] == 1 or "b" not in problem.maps[RHS]
    if keys.fuse_batch and not possible:
        fix = "use fuse_batch: false"
        raise InputError("each batch has its own rhs", fix, "program.fuse_batch")
    return problem.sizes["b"] == 1 or (possible if keys.fuse_batch is None else keys.fuse_batch)


def output_tiles(problem: Problem, keys: MulticastKeys) -> tuple[int, int]:
    """Returns the rows and columns of tiles that the cores share out."""
    batches = max(problem.sizes["b"], 1) if fuses_batch(problem, keys) else 1
    return batches * problem.tiles("m"), problem.tiles("n")
