"""`embedding_bag`: pooled lookups from raw ids, for one feature or several."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from shardsim.config.errors import InputError, Key, under
from shardsim.config.integers import round_up
from shardsim.config.model import Text, one_of
from shardsim.ops.base import ROWS, Plan, Site, TensorOp, Tensors
from shardsim.ops.common import table_shape
from shardsim.ops.sparse.bags import GROUPINGS, OPERAND_KEYS, BagKeys, Bags
from shardsim.ops.sparse.csr_buffers import ARRAYS, CsrLayout
from shardsim.ops.sparse.limits import KEYS, OnOverflow
from shardsim.ops.sparse.lookup import PoolingPlan, sparse_core_count
from shardsim.ops.sparse.preprocess import Batch, Preprocessor, stack_of
from shardsim.ops.sparse.reference import Terms
from shardsim.ops.sparse.stack import WIDTH_MULTIPLE
from shardsim.tensors.dtypes import dtype_of, is_block_float, is_integer
from shardsim.tensors.tensor import Tensor
from shardsim.tensors.values import Stored, TensorType, Values


class EmbeddingBag(TensorOp, BagKeys):
    """With `features`, the op's own bag keys are defaults for each of them."""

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

    def outputs(self, name: str) -> list[str]:
        return [f"{name}.{feature}" for feature in self.features] if self.features else [name]

    def table_names(self) -> list[str]:
        return list(dict.fromkeys(str(keys.table) for keys in self._features().values()))

    def plan(self, site: Site) -> Plan:
        sparse_core_count(site)
        features = self._features()
        bags, outputs = {}, {}
        for name, keys in features.items():
            with under(*_key(name)):
                bags[name] = keys.read(site)
            outputs[name] = self._output(site, name, str(keys.table), bags[name].count)
        lookups = []
        saved: dict[str, Values] = {}
        groups = self._stacks(site)
        for names in groups:
            tables = list(dict.fromkeys(str(features[name].table) for name in names))
            stack = stack_of(
                site,
                {table: site.operand(table, ROWS, split_axis=0) for table in tables},
                {outputs[name].name: outputs[name] for name in names},
            )
            prefix = f"{tables[0]}." if len(groups) > 1 else ""
            limits = features[names[0]].limits
            preprocessor = Preprocessor(site, stack, limits, self.on_overflow, self.layout, prefix)
            lookup, buffers = preprocessor.lookup(self._batches(site, names, tables, bags))
            lookups.append(lookup)
            if self.save_buffers:
                saved |= {
                    tensor.name: Stored(array, dtype_of(array.dtype))
                    for tensor, array in zip(
                        lookup.ids.tensors, buffers.arrays.values(), strict=True
                    )
                }
        terms = [
            Terms(outputs[name].name, str(features[name].table), each.samples, each.ids, each.gains)
            for name, each in bags.items()
        ]
        chosen: dict[str, Any] = {"combiner": self.combiner, "on_overflow": self.on_overflow}
        chosen |= {key: getattr(self, key) or "auto" for key in KEYS}
        return BagPlan(lookups, tuple(site.floor.sparse_cores), chosen, terms, saved)

    def _features(self) -> dict[str, BagKeys]:
        """By name; the only one is called "" if the op has no `features`."""
        shared = {key: getattr(self, key) for key in BagKeys.model_fields}
        features = {}
        for name, own in (self.features or {"": BagKeys()}).items():
            given = {key: getattr(own, key) for key in own.model_fields_set}
            regroups = dict.fromkeys(GROUPINGS) if given.keys() & set(GROUPINGS) else {}
            features[name] = own.model_copy(update=shared | regroups | given)
        return features

    def _output(self, site: Site, feature: str, table: str, samples: int) -> Tensor:
        type = site.type_of(table)
        if is_block_float(type.dtype):
            problem = f"sparse cores gather rows, and {type.dtype} exists only in tiles"
            raise InputError(problem, "use bf16 or f32", (*_key(feature), "table"))
        dtype = self.dtype or ("f32" if is_integer(type.dtype) else type.dtype)
        if is_integer(dtype):
            raise InputError("the sums are floats", "use f32", "dtype")
        memory = self.memory if is_block_float(dtype) else self.memory.filled_from(ROWS)
        return site.output(
            TensorType((samples, type.columns), dtype), memory, split_axis=0, suffix=feature
        )

    def _stacks(self, site: Site) -> list[list[str]]:
        """The features of each stack. Tables stack if padded width, dtype and limits agree."""
        stacks = defaultdict(list)
        limits_of: dict[str, object] = {}
        for name, keys in self._features().items():
            table = str(keys.table)
            if limits_of.setdefault(table, keys.limits) != keys.limits:
                problem = f"another feature gives {table} other limits"
                raise InputError(problem, "give each table one pair of limits", _key(name))
            width = round_up(table_shape(site, "table", table)[1], WIDTH_MULTIPLE)
            alike = width, site.type_of(table).dtype, keys.limits
            stacks[alike if self.stack else table].append(name)
        return list(stacks.values())

    def _batches(
        self, site: Site, names: list[str], tables: list[str], first: dict[str, Bags]
    ) -> Iterator[tuple[str, Batch]]:
        features, files = self._features(), {}
        for name in names:
            with under(*_key(name)):
                files[name] = features[name].batch_files(site)
        longest = max(files.values(), key=len)
        for name, own in files.items():
            if len(own) > 1 and len(own) != len(longest):
                problem = f"it has {len(own)} files, and another feature has {len(longest)}"
                raise InputError(problem, "give both the same pattern", (*_key(name), "ids"))

        def read(name: str, batch: int) -> tuple[int, Bags]:
            with under(*_key(name)):
                bags = features[name].read(site, batch) if batch else first[name]
            return tables.index(str(features[name].table)), bags

        for batch, file in enumerate(longest or [""]):
            yield file, [read(name, batch) for name in names]


@dataclass(frozen=True)
class BagPlan(PoolingPlan):
    raw_terms: list[Terms]  # before any id is merged or dropped
    saved_buffers: dict[str, Values]

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        return super().compute(tensors) | self.saved_buffers

    def terms(self) -> Iterator[Terms]:
        return iter(self.raw_terms)


def _key(feature: str) -> Key:
    return ("features", feature) if feature else ()
