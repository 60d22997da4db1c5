"""`opaque`: a stand-in for an op that is not modelled, which takes the time that it is given."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, model_validator

from shardsim.config.errors import InputError
from shardsim.config.model import Texts
from shardsim.config.numbers import Nanoseconds
from shardsim.ops.base import Expected, Facts, Plan, Site, TensorOp, Tensors
from shardsim.ops.regions import batch_axis
from shardsim.tensors.fills import Fill, Generated
from shardsim.tensors.memory import Memory
from shardsim.tensors.spec import Shape
from shardsim.tensors.values import TensorType, Values

if TYPE_CHECKING:
    from shardsim.hardware.launch import Launch


class Opaque(TensorOp):
    operand_keys: ClassVar = ("inputs",)

    time_ns: Annotated[Nanoseconds, Field(description="how long it takes, such as 12 us")]
    inputs: Texts = ()
    shape: Shape | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in sorted(self.model_fields_set & {"dtype", "memory"}):
            if self.shape is None:
                raise InputError("with no shape, the op has no output", "add shape", key)
        return self

    def outputs(self, name: str) -> list[str]:
        return [] if self.shape is None else [name]

    def plan(self, site: Site) -> Plan:
        types = [site.type_of(name) for name in self.inputs]
        for name, type in zip(self.inputs, types, strict=True):
            site.operand(name, Memory(), split_axis=batch_axis(type))
        stand_ins: dict[str, Values] = {}
        if self.shape is not None:
            type = TensorType(self.shape, self.dtype or (types[0].dtype if types else "f32"))
            site.output(type, self.memory, split_axis=batch_axis(type))
            fill = Fill().completed(type, None)
            stand_ins[site.name] = Generated(type, fill, f"{site.seed}/{site.name}")
        return OpaquePlan(tuple(site.floor.dense_cores), self.time_ns, stand_ins)


@dataclass(frozen=True)
class OpaquePlan(Plan):
    cores: tuple[int, ...]
    time_ns: float
    stand_ins: dict[str, Values]

    @property
    def facts(self) -> Facts:
        note = "The values of an opaque op are random stand-ins, on which later values then rest."
        return Facts(self.cores, is_given=True, notes=(note,) if self.stand_ins else ())

    def kernels(self, launch: "Launch") -> None:
        launch.hold(self.time_ns)

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        return self.stand_ins

    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        return iter(())
