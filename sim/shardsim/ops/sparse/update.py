"""Defines `embedding_update`: one optimizer step, in place, on the rows that a lookup touched."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, PrivateAttr

from shardsim.config.errors import InputError, Key, suggest
from shardsim.config.model import Text
from shardsim.ops.base import Expected, Needs, Op, Operand, Shards, Types, port_of
from shardsim.ops.common import scalar
from shardsim.ops.context import ROWS, Context, Memories, Need
from shardsim.ops.plan import OUTPUT, Arrangements, Plan, Port, PortValues
from shardsim.ops.sparse.optimizers import INSTRUCTIONS, Optimizer
from shardsim.ops.sparse.pooling import PoolingOp
from shardsim.ops.sparse.reference import weighted_sums
from shardsim.ops.sparse.scatter import Scatter
from shardsim.ops.sparse.stack import Feature, Stack
from shardsim.ops.sparse.update_plan import UpdatePlan, gradient_matrix, output_of
from shardsim.tensors.dtypes import is_block_float, is_integer
from shardsim.tensors.fills import Fill
from shardsim.tensors.placement import Shard
from shardsim.tensors.spec import TensorSpec
from shardsim.tensors.values import Stored

_LOOKUP, _RATE = "lookup", "optimizer.learning_rate"  # ports


class EmbeddingUpdate(Op):
    lookup: Annotated[Operand, Field(description="an embedding_bag or sparse_dense_matmul_csr op")]
    # The gradient is one tensor, under the name "", or one for each feature.
    grad: Annotated[
        dict[Text, Operand],
        BeforeValidator(
            lambda value: value if isinstance(value, dict) else {"": value},
            json_schema_input_type=Text | dict[str, Text],
        ),
        Field(description="the gradient of the lookup's output"),
    ]
    optimizer: Annotated[Optimizer, Field(description="{kind: sgd, learning_rate: 0.01}")]

    # These two are known once the op is linked.
    _forward: PoolingOp = PrivateAttr()
    _tables: dict[str, Port] = PrivateAttr(default_factory=dict)

    def linked(self, ops: Mapping[str, Op], inputs: Collection[str]) -> Self:
        if not isinstance(forward := ops.get(self.lookup), PoolingOp):
            trainable = [name for name, op in ops.items() if isinstance(op, PoolingOp)]
            problem = f"'{self.lookup}' is no embedding_bag or sparse_dense_matmul_csr op"
            raise InputError(problem, suggest(self.lookup, trainable), "lookup")
        op = self.model_copy()
        op._forward, op._tables = forward, forward.table_ports()
        for table in op._tables:
            if table not in inputs:
                fix = "let the lookup name an entry of `tensors`, with no carry: it sees updates"
                raise InputError(f"its table '{table}' is not an input", fix, "lookup")
        return op

    def state(self) -> dict[str, TensorSpec]:
        return {
            f"{table}.{slot}": TensorSpec(
                like=table, dtype="f32", fill=Fill(kind="constant", value=value)
            )
            for table in self._tables
            for slot, value in self.optimizer.slots.items()
        }

    def earlier_ops(self) -> dict[Key, str]:
        return super().earlier_ops() | {(_LOOKUP,): self.lookup}

    def operands(self) -> dict[Key, str]:
        found: dict[Key, str] = {("grad", name): tensor for name, tensor in self.grad.items()}
        if isinstance(rate := self.optimizer.learning_rate, str):
            found["optimizer", "learning_rate"] = rate
        return found | {
            _written_key(port, slot): _dotted(table, slot) for table, port, slot in self._written()
        }

    def overwrites(self) -> dict[Port, Port]:
        ports = (_written_port(port, slot) for _, port, slot in self._written())
        return {output_of(port): port for port in ports}

    def outputs(self, name: str) -> dict[Port, str]:
        """Returns each table and slot, named after the op and, if there are several, the table."""
        several = len(self._tables) > 1
        return {
            output_of(_written_port(port, slot)): _dotted(name, table if several else "", slot)
            for table, port, slot in self._written()
        }

    def infer(self, context: Context) -> Types:
        if self._rate(context) == 0 and self.optimizer.kind == "ftrl":
            raise InputError("ftrl divides by it", "use 0.01", _RATE)
        context.once(self._scatters)
        return {}

    def placements(self, context: Context) -> Shards:
        """Returns the shardings, in which each table and its slots lie as in the lookup."""
        forward = self._forward.placements(context.earlier[_LOOKUP])
        gradients = {f"grad.{name}": Shard(0) for name in self.grad}
        tables = {_written_port(port, slot): forward[port] for _, port, slot in self._written()}
        return {**gradients, **tables}

    def layouts(self, context: Context, memories: Memories) -> Needs:
        for port in dict.fromkeys(each.port for each in context.once(self._gradients).values()):
            yield Need(port, ROWS)
        for scatter in context.once(self._scatters):
            for port in scatter.lookup.ids.types:
                yield Need(port, lent_by=_LOOKUP)
            for stack in (scatter.stack, *scatter.slots):
                for table in stack.tables:
                    yield Need(table.port, ROWS)
        return None

    def lower(self, context: Context, tensors: Arrangements, l1_room_bytes: int) -> Plan:
        optimizer = self.optimizer.model_copy(update={"learning_rate": self._rate(context)})
        return UpdatePlan(context.floor, tensors, context.once(self._scatters), optimizer)

    def reference(self, context: Context, values: PortValues) -> Iterator[Expected]:
        """Yields the touched rows of each table."""
        features, rate = context.once(self._gradients), self._rate(context)
        all_terms = self._forward.terms(context.earlier[_LOOKUP])
        for table in self._tables.values():
            terms = [each for each in all_terms if each.table == table]
            gradients = [gradient_matrix(values, features[each.output]) for each in terms]
            firsts = np.cumsum([0, *map(len, gradients)])[:-1]
            summands = (
                np.concatenate([each.rows for each in terms]),
                np.concatenate([t.samples + first for t, first in zip(terms, firsts, strict=True)]),
                np.concatenate([each.weights for each in terms]),
            )
            stacked = Stored(np.concatenate([g.astype(np.float64) for g in gradients]), "f64")
            ports = [_written_port(table, slot) for slot in self._slots]
            for rows, gradient in weighted_sums(np.unique(summands[0]), stacked, summands):
                olds = (values[port].rows(rows).astype(np.float64) for port in ports)
                weights, *_ = self.optimizer.step(rate, gradient, *olds)
                yield Expected(output_of(ports[0]), rows, weights)

    def resolved(self, context: Context, plan: Plan) -> dict[str, Any]:
        return {"grad": self.grad.get("", self.grad), "optimizer": self.optimizer.described()}

    @property
    def _slots(self) -> tuple[str, ...]:
        """Returns "" for the weights themselves, and then the optimizer's slots."""
        return "", *self.optimizer.slots

    def _written(self) -> list[tuple[str, Port, str]]:
        """Returns each table's name and its port in the lookup, with each of its slots."""
        return [(*table, slot) for table in self._tables.items() for slot in self._slots]

    def _rate(self, context: Context) -> float:
        return scalar(context, _RATE, self.optimizer.learning_rate)

    def _scatters(self, context: Context) -> list[Scatter]:
        gradients, scatters = context.once(self._gradients), []
        for lookup in self._forward.lookups(context.earlier[_LOOKUP]):
            features = [gradients[feature.port] for feature in lookup.stack.features]
            stack, *slots = (
                replace(self._written_stack(context, lookup.stack, slot), features=features)
                for slot in self._slots
            )
            scatters.append(Scatter(lookup, stack, slots, INSTRUCTIONS[self.optimizer.kind]))
        return scatters

    def _written_stack(self, context: Context, stack: Stack, slot: str) -> Stack:
        """Returns the stack of the tables themselves, or of one of their slots."""
        tables = []
        for table in stack.tables:
            port, shape = _written_port(table.port, slot), table.type.shape
            if (type := context.type(port)).shape != shape or is_integer(type.dtype):
                fix = f"give it floats of shape {list(shape)}"
                raise InputError(f"{context.names[port]} is {type}", fix, "lookup")
            tables.append(replace(table, port=port, type=type))
        return replace(stack, tables=tables)

    def _gradients(self, context: Context) -> dict[Port, Feature]:
        """Returns where the gradient of each of the lookup's outputs lies."""
        lookups = self._forward.lookups(context.earlier[_LOOKUP])
        by_port = {feature.port: feature for each in lookups for feature in each.stack.features}
        features = [by_port[port] for port in self._forward.outputs(self.lookup)]
        names = [feature.port.removeprefix(OUTPUT).removeprefix(".") for feature in features]
        if set(self.grad) not in ({""}, set(names)):
            fix = f"give one tensor, or one for each of: {', '.join(names)}"
            raise InputError("these are not the lookup's features", fix, "grad")
        side_by_side, gradients, column = "" in self.grad, {}, 0
        for name, feature in zip(names, features, strict=True):
            port, out = port_of(("grad", "" if side_by_side else name)), feature.type
            grad = context.type(port)
            width = sum(each.type.columns for each in features) if side_by_side else out.columns
            if (grad.rows, grad.columns) != (out.rows, width):
                fix = f"use shape {[*out.shape[:-1], width]}, like the lookup's output"
                raise InputError(f"its shape is {list(grad.shape)}", fix, "grad")
            if is_block_float(grad.dtype):
                raise InputError("sparse cores read rows, not block floats", "use bf16", "grad")
            columns = range(column, column + out.columns)
            gradients[feature.port] = replace(feature, port=port, type=grad, columns=columns)
            if side_by_side:
                column += out.columns
        return gradients


def _written_key(table: Port, slot: str) -> Key:
    return _LOOKUP, table, slot or "weights"


def _written_port(table: Port, slot: str) -> Port:
    """Returns the update's port for one of the lookup's tables, or for one of its slots."""
    return port_of(_written_key(table, slot))


def _dotted(*parts: str) -> str:
    return ".".join(filter(None, parts))
