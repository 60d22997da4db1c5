"""`embedding_update`: one optimizer step, in place, on the rows that a lookup touched."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PrivateAttr

from shardsim.config.errors import InputError, Key, suggest, under
from shardsim.config.model import Text
from shardsim.ops.base import ROWS, Op, Operand, Plan, Site
from shardsim.ops.common import scalar
from shardsim.ops.sparse.bag import EmbeddingBag
from shardsim.ops.sparse.csr import SparseDenseMatmulCsr
from shardsim.ops.sparse.lookup import PoolingPlan
from shardsim.ops.sparse.optimizers import INSTRUCTIONS, Optimizer
from shardsim.ops.sparse.scatter import Scatter
from shardsim.ops.sparse.stack import Feature, Stack
from shardsim.ops.sparse.update_plan import UpdatePlan, dotted
from shardsim.tensors.dtypes import is_block_float, is_integer
from shardsim.tensors.fills import Fill
from shardsim.tensors.spec import TensorSpec


class EmbeddingUpdate(Op):
    lookup: Annotated[Text, Field(description="an embedding_bag or sparse_dense_matmul_csr op")]
    # One tensor, under the name "", or one for each feature.
    grad: Annotated[
        dict[Text, Operand],
        BeforeValidator(
            lambda value: value if isinstance(value, dict) else {"": value},
            json_schema_input_type=Text | dict[str, Text],
        ),
        Field(description="the gradient of the lookup's output"),
    ]
    optimizer: Annotated[Optimizer, Field(description="{kind: sgd, learning_rate: 0.01}")]

    _tables: list[str] = PrivateAttr(default_factory=list)

    def linked(self, ops: Mapping[str, Op], inputs: Collection[str]) -> Self:
        trainable = {
            n: op for n, op in ops.items() if isinstance(op, EmbeddingBag | SparseDenseMatmulCsr)
        }
        if self.lookup not in trainable:
            problem = f"'{self.lookup}' is no embedding_bag or sparse_dense_matmul_csr op"
            raise InputError(problem, suggest(self.lookup, trainable), "lookup")
        op = self.model_copy()
        op._tables = trainable[self.lookup].table_names()
        for table in op._tables:
            if table not in inputs:
                fix = "let the lookup name an entry of `tensors`; it sees earlier updates anyway"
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
        return super().earlier_ops() | {("lookup",): self.lookup}

    def operands(self) -> dict[Key, str]:
        found: dict[Key, str] = {("grad", name): tensor for name, tensor in self.grad.items()}
        if isinstance(rate := self.optimizer.learning_rate, str):
            found["optimizer", "learning_rate"] = rate
        return found | {("lookup", name): name for name in self._written()}

    def overwrites(self) -> list[str]:
        return list(self._written())

    def outputs(self, name: str) -> list[str]:
        return [f"{name}.{suffix}" if suffix else name for suffix in self._written().values()]

    def plan(self, site: Site) -> Plan:
        forward = site.plan_of(self.lookup)
        assert isinstance(forward, PoolingPlan)
        with under("optimizer"):
            rate = scalar(site, "learning_rate", self.optimizer.learning_rate)
            if rate == 0 and self.optimizer.kind == "ftrl":
                raise InputError("ftrl divides by it", "use 0.01", "learning_rate")
        gradients = self._gradients(site, forward)
        scatters = []
        for lookup in forward.lookups:
            site.reread(lookup.ids.tensors)
            features = [gradients[feature.name] for feature in lookup.stack.features]
            stack, *slots = (
                replace(self._in_place(site, lookup.stack, slot), features=features)
                for slot in ("", *self.optimizer.slots)
            )
            scatters.append(Scatter(lookup, stack, slots, INSTRUCTIONS[self.optimizer.kind]))
        outputs = dict(zip(self._written(), self.outputs(site.name), strict=True))
        chosen = {"grad": self.grad.get("", self.grad), "optimizer": self.optimizer.described()}
        return UpdatePlan(forward, scatters, gradients, self.optimizer, rate, outputs, chosen)

    def _written(self) -> dict[str, str]:
        """Each table and slot, and the suffix of its name as an output."""
        several = len(self._tables) > 1
        return {
            dotted(table, slot): dotted(table if several else "", slot)
            for table in self._tables
            for slot in ("", *self.optimizer.slots)
        }

    def _in_place(self, site: Site, stack: Stack, slot: str) -> Stack:
        """The stack of the tables themselves, or of one of their slots, ready to be written."""
        tables = []
        for table in stack.tables:
            name, shape = dotted(table.name, slot), table.tensor.type.shape
            if site.type_of(name).shape != shape or is_integer(site.type_of(name).dtype):
                problem = f"{name} is {site.type_of(name)}"
                raise InputError(problem, f"give it floats of shape {list(shape)}", "lookup")
            tensor = site.operand(name, ROWS, split_axis=0)
            site.overwrite(name, tensor, self._written()[name])
            tables.append(replace(table, name=name, tensor=tensor))
        return replace(stack, tables=tables)

    def _gradients(self, site: Site, forward: PoolingPlan) -> dict[str, Feature]:
        """For each output of the lookup, where its gradient lies."""
        by_name = {f.name: f for lookup in forward.lookups for f in lookup.stack.features}
        features = [by_name[terms.output] for terms in forward.terms()]
        names = [feature.name.removeprefix(self.lookup).removeprefix(".") for feature in features]
        if set(self.grad) not in ({""}, set(names)):
            fix = f"give one tensor, or one for each of: {', '.join(names)}"
            raise InputError("these are not the lookup's features", fix, "grad")
        gradients, column = {}, 0
        for name, feature in zip(names, features, strict=True):
            out, side_by_side = feature.tensor.type, "" in self.grad
            grad = self.grad["" if side_by_side else name]
            width = sum(f.tensor.type.columns for f in features) if side_by_side else out.columns
            if (site.type_of(grad).rows, site.type_of(grad).columns) != (out.rows, width):
                fix = f"use shape {[*out.shape[:-1], width]}, like the lookup's output"
                raise InputError(f"its shape is {list(site.type_of(grad).shape)}", fix, "grad")
            if is_block_float(site.type_of(grad).dtype):
                raise InputError("sparse cores read rows, not block floats", "use bf16", "grad")
            tensor = site.operand(grad, ROWS, split_axis=0)
            columns = range(column, column + out.columns)
            gradients[feature.name] = replace(feature, name=grad, tensor=tensor, columns=columns)
            column += out.columns * side_by_side
        return gradients
