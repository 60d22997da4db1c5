"""Defines `opaque`, which stands in for an op that is not modelled and takes a given time."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from shardsim.config.errors import InputError
from shardsim.config.numbers import Nanoseconds
from shardsim.ops.base import Operands, TensorOp, Types
from shardsim.ops.context import Context
from shardsim.ops.plan import OUTPUT, Arrangements, Plan, Port, PortValues, Summary, Tensors
from shardsim.runtime.launch import Launch
from shardsim.tensors.fills import Fill, Generated
from shardsim.tensors.spec import Shape
from shardsim.tensors.values import TensorType, Values


class Opaque(TensorOp):
    operand_keys: ClassVar = ("inputs",)

    time_ns: Annotated[Nanoseconds, Field(description="how long it takes, such as 12 us")]
    inputs: Operands = ()
    shape: Shape | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.shape is None and (keys := self.model_fields_set & {"dtype", "memory"}):
            raise InputError("with no shape, the op has no output", "add shape", min(keys))
        return self

    def outputs(self, name: str) -> dict[Port, str]:
        return {} if self.shape is None else {OUTPUT: name}

    def infer(self, context: Context) -> Types:
        if self.shape is None:
            return {}
        first_dtype = context.type("inputs.0").dtype if self.inputs else "f32"
        return {OUTPUT: TensorType(self.shape, self.dtype or first_dtype)}

    def lower(self, context: Context, tensors: Arrangements, l1_room_bytes: int) -> Plan:
        return OpaquePlan(context.floor, tensors, self.time_ns, f"{context.seed}/{context.name}")

    def notes(self, context: Context) -> list[str]:
        note = "The values of an opaque op are random stand-ins, on which later values then rest."
        return [] if self.shape is None else [note]


@dataclass(frozen=True, eq=False)
class OpaquePlan(Plan):
    time_ns: float
    seed: str  # of the values that stand in for its output

    @property
    def has_equal_chips(self) -> bool:
        return True

    def summarize(self) -> Summary:
        return Summary(tuple(self.floor.dense_cores), is_given=True)

    def kernels(self, launch: Launch, tensors: Tensors) -> None:
        launch.hold(self.time_ns)

    def compute(self, values: PortValues) -> dict[Port, Values]:
        if OUTPUT not in self.tensors:
            return {}
        type = self.tensors[OUTPUT].type
        return {OUTPUT: Generated(type, Fill().completed(type, None), self.seed)}
