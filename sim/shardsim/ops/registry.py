"""Every op that a workload can name."""

from collections.abc import Mapping

from shardsim.config.errors import InputError, under
from shardsim.config.model import choose
from shardsim.config.numbers import Params
from shardsim.ops.base import Op
from shardsim.ops.concat import Concat, Reshard
from shardsim.ops.elementwise import Elementwise
from shardsim.ops.embedding.ops import Embedding, EmbeddingBackward
from shardsim.ops.matmul.op import Matmul
from shardsim.ops.opaque import Opaque
from shardsim.ops.segment.op import REDUCTIONS, Segment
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
    "concat": Concat,
    "reshard": Reshard,
    "transfer": Transfer,
    "opaque": Opaque,
}


def parse_op(data: object, params: Params) -> Op:
    if not isinstance(data, Mapping) or data.get("op") is None:
        raise InputError("'op' is missing", f"add op: one of {', '.join(OPS)}")
    with under("op"):
        kind = choose(data["op"], {name: name for name in OPS}, "op")
    return OPS[kind].parse({**data, "op": kind}, params)
