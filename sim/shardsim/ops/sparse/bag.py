"""Defines `embedding_bag`, which does pooled lookups from raw ids for one feature or several."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from shardsim.config.errors import InputError, Key, under
from shardsim.config.integers import round_up
from shardsim.config.model import Text, one_of
from shardsim.ops.base import Alternative, Needs, Shards, Types
from shardsim.ops.common import table_shape
from shardsim.ops.context import ROWS, Context, Memories, Need
from shardsim.ops.plan import OUTPUT, Arrangements, Plan, Port
from shardsim.ops.sparse.bags import GROUPINGS, OPERAND_KEYS, BagKeys, Bags
from shardsim.ops.sparse.csr_buffers import ARRAYS, CsrLayout
from shardsim.ops.sparse.limits import KEYS, OnOverflow
from shardsim.ops.sparse.lookup import Lookup
from shardsim.ops.sparse.pooling import LookupPlan, PoolingOp, cyclic_rows
from shardsim.ops.sparse.preprocess import Batch, Preprocessor, sparse_core_count, stack_of
from shardsim.ops.sparse.reference import Terms
from shardsim.ops.sparse.stack import WIDTH_MULTIPLE
from shardsim.tensors.dtypes import Array, is_block_float, is_integer
from shardsim.tensors.placement import Shard
from shardsim.tensors.values import TensorType


@dataclass(frozen=True)
class _Preprocessed:
    """Holds what the host makes of the op's raw ids."""

    outputs: Types
    lookups: list[Lookup]
    terms: list[Terms]  # before any id is merged or dropped
    saved_buffers: dict[Port, Array]


class EmbeddingBag(PoolingOp, BagKeys):
    """Pools a table's rows for each bag of ids. Its bag keys are defaults for any `features`."""

    features: Annotated[dict[Text, BagKeys], Field(min_length=1)] | None = None
    on_overflow: Annotated[OnOverflow, one_of(OnOverflow)] = "error"
    stack: bool = True
    layout: Annotated[CsrLayout, one_of(CsrLayout)] = "packed"
    save_buffers: bool = False

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        for name, keys in self._features().items():
            if name.rpartition(".")[2] in ARRAYS:
                raise InputError("one of the op's buffers has this name", "rename it", _key(name))
            for key in ("table", "ids"):
                if getattr(keys, key) is None:
                    raise InputError(
                        f"'{key}' is missing", f"add {key}: a tensor's name", _key(name)
                    )
        return self

    def operands(self) -> dict[Key, str]:
        return {
            (*_key(name), key): operand
            for name, keys in self._features().items()
            for key in OPERAND_KEYS
            if (operand := getattr(keys, key))
        }

    def outputs(self, name: str) -> dict[Port, str]:
        return {_output(each): f"{name}.{each}" if each else name for each in self.features or [""]}

    def table_ports(self) -> dict[str, Port]:
        ports: dict[str, Port] = {}
        for name, keys in self._features().items():
            ports.setdefault(str(keys.table), f"{_prefix(name)}table")
        return ports

    def lookups(self, context: Context) -> list[Lookup]:
        return context.once(self._preprocess).lookups

    def terms(self, context: Context) -> list[Terms]:
        return context.once(self._preprocess).terms

    def infer(self, context: Context) -> Types:
        types = dict(context.once(self._preprocess).outputs)
        for lookup in self.lookups(context):
            types |= lookup.ids.types
        return types

    def buffers(self, context: Context) -> dict[Port, str]:
        """Returns each buffer's name, with its stack's first table if there are several stacks."""
        lookups, labels, names = self.lookups(context), self.table_labels(), {}
        for lookup in lookups:
            prefix = f"{labels[lookup.stack.tables[0].port]}." if len(lookups) > 1 else ""
            for port, array in zip(lookup.ids.types, ARRAYS, strict=True):
                names[port] = f"{context.name}.{prefix}{array}"
        return names

    def placements(self, context: Context) -> Shards:
        tables = dict.fromkeys(self.table_ports().values(), cyclic_rows(context))
        return {**dict.fromkeys(self.infer(context), Shard(0)), **tables}

    def layouts(self, context: Context, memories: Memories) -> Needs:
        for port, type in context.once(self._preprocess).outputs.items():
            needs_tiles = is_block_float(type.dtype)
            yield Need(port, self.memory if needs_tiles else self.memory.filled_from(ROWS))
        for lookup in self.lookups(context):
            for port in (*(table.port for table in lookup.stack.tables), *lookup.ids.types):
                yield Need(port, ROWS)
        return None

    def lower(self, context: Context, tensors: Arrangements, l1_room_bytes: int) -> Plan:
        preprocessed = context.once(self._preprocess)
        return LookupPlan(context.floor, tensors, preprocessed.lookups, preprocessed.saved_buffers)

    def resolved(self, context: Context, plan: Plan) -> dict[str, Any]:
        limits = {key: getattr(self, key) or "auto" for key in KEYS}
        return {"combiner": self.combiner, "on_overflow": self.on_overflow, **limits}

    def alternatives(self, context: Context, plan: Plan) -> Iterator[Alternative]:
        if any(each.schedule.limits != each.observed.fitting for each in self.lookups(context)):
            yield self._fitting_limits(context)
        if len(self.table_ports()) > 1:
            label = "tables apart" if self.stack else "tables stacked"
            yield Alternative(label, {"stack": not self.stack})
        yield from super().alternatives(context, plan)

    def search_space(
        self, context: Context, plan: Plan, *, any_fidelity: bool
    ) -> Iterator[Alternative]:
        yield self._fitting_limits(context)

    def anonymous(self) -> Self:
        unnamed = dict.fromkeys(OPERAND_KEYS)
        features = {name: own.model_copy(update=unnamed) for name, own in self._features().items()}
        return super().anonymous().model_copy(update=unnamed | {"features": features})

    def _fitting_limits(self, context: Context) -> Alternative:
        """Returns the least limits that lose no ids, since higher ones only take scratchpad."""
        rounds = context, *context.other_rounds
        lookups = [lookup for each in rounds for lookup in self.lookups(each)]
        fitting, keys = defaultdict(list), dict[str, Any]()
        for lookup in lookups:
            for feature in lookup.stack.features:
                fitting[feature.port].append(lookup.observed.fitting)
        for name in self._features():
            for key, *limits in zip(KEYS, *fitting[_output(name)], strict=True):
                keys[_prefix(name) + key] = max(limits)
        if any(lookup.observed.needs_minibatches for lookup in lookups):
            keys["on_overflow"] = "minibatch"
        drops_ids = any(any(lookup.observed.dropped) for lookup in lookups)
        return Alternative("limits that fit", keys, wins="always" if drops_ids else "unless_slower")

    def _features(self) -> dict[str, BagKeys]:
        """Returns each feature's keys by name. An op without `features` has one, called ""."""
        shared = {key: getattr(self, key) for key in BagKeys.model_fields}
        features = {}
        for name, own in (self.features or {"": BagKeys()}).items():
            given = {key: getattr(own, key) for key in own.model_fields_set}
            regroups = dict.fromkeys(GROUPINGS) if given.keys() & set(GROUPINGS) else {}
            features[name] = own.model_copy(update=shared | regroups | given)
        return features

    def _preprocess(self, context: Context) -> _Preprocessed:
        sparse_core_count(context.hardware)
        features, table_ports = self._features(), self.table_ports()
        table_of = {name: table_ports[str(keys.table)] for name, keys in features.items()}
        bags, outputs = {}, {}
        for name, keys in features.items():
            with under(*_key(name)):
                bags[name] = keys.read(context, _prefix(name))
            outputs[_output(name)] = self._output_type(context, name, bags[name].count)
        lookups, saved = [], dict[Port, Array]()
        for number, names in enumerate(self._stacks(context)):
            tables = {table_of[name]: context.type(table_of[name]) for name in names}
            own_outputs = {port: outputs[port] for port in map(_output, names)}
            stack = stack_of(context.hardware, tables, own_outputs)
            limits = features[names[0]].limits
            places = {name: list(tables).index(table_of[name]) for name in names}
            lookup, buffers = Preprocessor(
                context.hardware, stack, limits, self.on_overflow, self.layout, number
            ).lookup(self._batches(context, places, bags))
            lookups.append(lookup)
            if self.save_buffers:
                saved |= buffers
        terms = [
            Terms(_output(name), table_of[name], each.samples, each.ids, each.gains)
            for name, each in bags.items()
        ]
        return _Preprocessed(outputs, lookups, terms, saved)

    def _output_type(self, context: Context, feature: str, samples: int) -> TensorType:
        table = context.type(f"{_prefix(feature)}table")
        if is_block_float(table.dtype):
            problem = f"sparse cores gather rows, and {table.dtype} exists only in tiles"
            raise InputError(problem, "use bf16 or f32", (*_key(feature), "table"))
        dtype = self.dtype or ("f32" if is_integer(table.dtype) else table.dtype)
        if is_integer(dtype):
            raise InputError("the sums are floats", "use f32", "dtype")
        return TensorType((samples, table.columns), dtype)

    def _stacks(self, context: Context) -> list[list[str]]:
        """Returns the features of each stack. Tables stack if width, dtype and limits agree."""
        stacks = defaultdict(list)
        limits_of: dict[str, object] = {}
        for name, keys in self._features().items():
            table, type = str(keys.table), context.type(f"{_prefix(name)}table")
            if limits_of.setdefault(table, keys.limits) != keys.limits:
                problem = f"another feature gives {table} other limits"
                raise InputError(problem, "give each table one pair of limits", _key(name))
            alike = round_up(table_shape(type, "table")[1], WIDTH_MULTIPLE), type.dtype, keys.limits
            stacks[alike if self.stack else table].append(name)
        return list(stacks.values())

    def _batches(
        self, context: Context, places: dict[str, int], first: dict[str, Bags]
    ) -> Iterator[tuple[str, Batch]]:
        """Yields each file's batch, given the place of each feature's table in one stack."""
        features, files = self._features(), {}
        for name in places:
            with under(*_key(name)):
                files[name] = features[name].batch_files(context, _prefix(name))
        longest = max(files.values(), key=len)
        for name, own in files.items():
            if len(own) > 1 and len(own) != len(longest):
                problem = f"it has {len(own)} files, and another feature has {len(longest)}"
                raise InputError(problem, "give both the same pattern", (*_key(name), "ids"))

        def read(name: str, batch: int) -> Bags:
            with under(*_key(name)):
                return features[name].read(context, _prefix(name), batch) if batch else first[name]

        for batch, file in enumerate(longest or [""]):
            yield file, [(place, read(name, batch)) for name, place in places.items()]


def _key(feature: str) -> Key:
    return ("features", feature) if feature else ()


def _prefix(feature: str) -> str:
    """Returns what comes before the key in the port of one of a feature's operands."""
    return f"features.{feature}." if feature else ""


def _output(feature: str) -> Port:
    return f"{OUTPUT}.{feature}" if feature else OUTPUT
