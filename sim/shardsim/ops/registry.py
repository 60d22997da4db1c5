"""Every op that a workload can name."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from shardsim.config.errors import InputError, under
from shardsim.config.expressions import Params
from shardsim.config.model import choose
from shardsim.ops.base import Op
from shardsim.ops.copies import Concat, Reshard
from shardsim.ops.elementwise import Elementwise
from shardsim.ops.embedding.backward import EmbeddingBackward
from shardsim.ops.embedding.forward import Embedding
from shardsim.ops.matmul.op import Matmul
from shardsim.ops.opaque import Opaque
from shardsim.ops.reduce import Reduce
from shardsim.ops.reshape import Reshape
from shardsim.ops.segment.op import REDUCTIONS, Segment
from shardsim.ops.slices import Slice, WriteSlice
from shardsim.ops.sparse.bag import EmbeddingBag
from shardsim.ops.sparse.csr import SparseDenseMatmulCsr
from shardsim.ops.sparse.update import EmbeddingUpdate
from shardsim.ops.transfer.op import Transfer

OPS: dict[str, type[Op]] = {
    "matmul": Matmul,
    "sparse_dense_matmul_csr": SparseDenseMatmulCsr,
    "embedding_bag": EmbeddingBag,
    "embedding": Embedding,
    "embedding_backward": EmbeddingBackward,
    "embedding_update": EmbeddingUpdate,
    **{f"segment_{reduction}": Segment for reduction in REDUCTIONS},
    "elementwise": Elementwise,
    "reduce": Reduce,
    "concat": Concat,
    "reshape": Reshape,
    "slice": Slice,
    "write_slice": WriteSlice,
    "reshard": Reshard,
    "transfer": Transfer,
    "opaque": Opaque,
}


REPEAT = "repeat"  # the kind of a block of ops, which is unrolled before any op is read


def kind_of(data: object) -> str:
    """Returns the kind that an entry of `ops` names, however it is spelled."""
    kinds = [*OPS, REPEAT]
    if not isinstance(data, Mapping) or data.get("op") is None:
        raise InputError("'op' is missing", f"add op: one of {', '.join(kinds)}")
    with under("op"):
        return choose(data["op"], {name: name for name in kinds}, "op")


def is_repeat(data: object) -> bool:
    with suppress(InputError):
        return kind_of(data) == REPEAT
    return False


def parse_op(data: Any, params: Params) -> Op:
    kind = kind_of(data)
    return OPS[kind].parse({**data, "op": kind}, params)
