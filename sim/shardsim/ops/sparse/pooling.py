"""Holds the plan that the lookup ops share, and the base class of those that pool rows."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from shardsim.ops.base import Expected, TensorOp
from shardsim.ops.common import telling_imbalance
from shardsim.ops.context import Context
from shardsim.ops.plan import Arrangements, Plan, Port, PortValues, Summary, Tensors
from shardsim.ops.sparse.lookup import Lookup
from shardsim.ops.sparse.lookup_kernels import start_lookups
from shardsim.ops.sparse.reference import Terms, weighted_sums
from shardsim.results.fields import TableResult
from shardsim.runtime.launch import Launch
from shardsim.tensors.dtypes import Array, dtype_of
from shardsim.tensors.placement import Shard
from shardsim.tensors.values import Stored, Values


@dataclass(frozen=True, eq=False)
class LookupPlan(Plan):
    """Looks up an op's stacks of tables, one after another."""

    lookups: list[Lookup]
    saved_buffers: dict[Port, Array] = field(default_factory=dict)  # to go among the outputs

    def summarize(self) -> Summary:
        tables = [table for lookup in self.lookups for table in lookup.table_results.values()]
        ids = np.sum([table.ids_by_core for table in tables], axis=0)
        rows = np.sum([table.rows_by_core for table in tables], axis=0)
        outputs = [feature.type for lookup in self.lookups for feature in lookup.stack.features]
        return Summary(
            tuple(self.floor.sparse_cores),
            flops=sum(lookup.flops for lookup in self.lookups),
            imbalance=telling_imbalance(ids, rows),
            requests=sum(lookup.requests for lookup in self.lookups),
            host_bytes=sum(2 * type.host_bytes for type in outputs),
        )

    def kernels(self, launch: Launch, tensors: Tensors) -> None:
        start_lookups(self.lookups, tensors, launch)

    def compute(self, values: PortValues) -> dict[Port, Values]:
        outputs: dict[Port, Values] = {}
        for lookup in self.lookups:
            outputs |= lookup.compute(values)
        for port, array in self.saved_buffers.items():
            outputs[port] = Stored(array, dtype_of(array.dtype))
        return outputs


class PoolingOp(TensorOp):
    """Looks up weighted sums of rows, in tables that can be trained."""

    @abstractmethod
    def table_ports(self) -> dict[str, Port]:
        """Returns the name of each table, and the port by which the lookups know it."""

    @abstractmethod
    def lookups(self, context: Context) -> list[Lookup]:
        """Returns the lookup of each stack of tables."""

    @abstractmethod
    def terms(self, context: Context) -> list[Terms]:
        """Returns what each output means, worked out without regard to the lookups."""

    def table_labels(self) -> dict[Port, str]:
        """Returns what reports call each table."""
        return {port: name for name, port in self.table_ports().items()}

    def lower(self, context: Context, tensors: Arrangements, l1_room_bytes: int) -> Plan:
        return LookupPlan(context.floor, tensors, self.lookups(context))

    def reference(self, context: Context, values: PortValues) -> Iterator[Expected]:
        quantization = self.lookups(context)[0].quantization
        for terms in self.terms(context):
            samples = np.arange(context.type(terms.output).rows)
            summands = terms.samples, terms.rows, terms.weights
            for at, sums in weighted_sums(samples, values[terms.table], summands, quantization):
                yield Expected(terms.output, at, sums)

    def tables(self, context: Context, plan: Plan) -> dict[str, TableResult]:
        return labelled_tables(self.lookups(context), self.table_labels())


def cyclic_rows(context: Context) -> Shard:
    """Returns how sparse cores hold a table: each core of each chip takes a row in turn."""
    return Shard(-2, run=context.hardware.sparse_cores.count)


def labelled_tables(lookups: list[Lookup], labels: dict[Port, str]) -> dict[str, TableResult]:
    return {
        labels[port]: table.model_copy(update={"stack": [labels[each] for each in table.stack]})
        for lookup in lookups
        for port, table in lookup.table_results.items()
    }
