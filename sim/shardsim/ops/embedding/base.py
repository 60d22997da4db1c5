"""Holds the keys that `embedding` and `embedding_backward` share, and checks a chip's limits."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from pydantic import model_validator

from shardsim.config.errors import InputError, under
from shardsim.config.numbers import Integer
from shardsim.hardware.spec import Hardware
from shardsim.ops.base import Alternative, Engine, Operand, TensorOp
from shardsim.ops.common import choose_engine, other_engine, table_ids, table_shape
from shardsim.ops.context import Context
from shardsim.ops.plan import Plan, Port
from shardsim.ops.sparse.csr_buffers import ARRAYS
from shardsim.ops.sparse.lookup import Lookup
from shardsim.tensors.dtypes import TILE, DTypeName, Ints


class EmbeddingOp(TensorOp):
    input: Operand
    weight: Operand
    padding_idx: Integer | None = None
    engine: Engine | None = None
    memcfg: Any = None

    @model_validator(mode="before")
    @classmethod
    def _memcfg_is_memory(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("memcfg") is None:
            return data
        if data.get("memory") is not None:
            raise InputError("memcfg is another name for memory", "keep one", "memcfg")
        return data | {"memory": data["memcfg"], "memcfg": None}

    @abstractmethod
    def sparse_lookup(self, context: Context) -> Lookup:
        """Returns the op as sparse cores run it: a lookup with one id in each bag."""

    def is_sparse(self, context: Context) -> bool:
        return choose_engine(context, self.engine) == "sparse"

    def ids(self, context: Context) -> Ints:
        rows, _ = table_shape(context.type("weight"), "weight")
        with under("input"):
            return table_ids(context, "input", rows)

    def buffers(self, context: Context) -> dict[Port, str]:
        if not self.is_sparse(context):
            return {}
        ports = context.once(self.sparse_lookup).ids.types
        return {port: f"{context.name}.{name}" for port, name in zip(ports, ARRAYS, strict=True)}

    def resolved(self, context: Context, plan: Plan) -> dict[str, Any]:
        return {"engine": choose_engine(context, self.engine)}

    def alternatives(self, context: Context, plan: Plan) -> Iterator[Alternative]:
        yield other_engine(choose_engine(context, self.engine))
        yield from super().alternatives(context, plan)


def check_dtype(hardware: Hardware, dtype: DTypeName, allowed: list[DTypeName], key: str) -> None:
    if dtype not in allowed:
        problem = f"this op cannot use {dtype} here on {hardware.name}"
        raise InputError(problem, f"use {' or '.join(allowed)}", key)


def ragged_sizes(hardware: Hardware, ids: Ints, width: int) -> dict[str, int]:
    """Returns, by noun, the sizes that do not fill whole tiles where the chip's kernels need it."""
    if hardware.limits.ragged_embeddings:
        return {}
    sizes = {"ids in a row": ids.shape[-1] if ids.ndim else 1, "columns": width}
    return {noun: size for noun, size in sizes.items() if size % TILE}
