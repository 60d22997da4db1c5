"""The keys of one entry under a workload's `tensors`."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from shardsim.config.errors import InputError
from shardsim.config.model import Settings, Text
from shardsim.config.numbers import Index
from shardsim.config.short_forms import sizes
from shardsim.tensors.dtypes import DType
from shardsim.tensors.fills import Fill
from shardsim.tensors.memory import Memory

Shape = Annotated[
    tuple[Index, ...],
    Field(max_length=8),
    BeforeValidator(sizes, json_schema_input_type=list[int | str] | int | str),
]


class TensorSpec(Settings):
    shape: Shape | None = None
    like: Text | None = None
    dtype: DType | None = None
    fill: Fill | None = None
    values: Any = None
    file: Text | None = None
    key: Text | None = None
    memory: Memory = Memory()

    @model_validator(mode="after")
    def _check(self) -> Self:
        sources = [key for key in ("fill", "values", "file") if key in self.model_fields_set]
        if len(sources) > 1:
            raise InputError(
                f"{' and '.join(sources)} both give the values", "keep one", sources[1]
            )
        if self.like is not None and self.shape is not None:
            raise InputError("like and shape both give the shape", "keep one", "like")
        if self.key is not None and self.file is None:
            raise InputError("key names an array in a file", "add file, or remove key", "key")
        return self

    def filled_from(self, default: "TensorSpec") -> "TensorSpec":
        """Returns this spec with `like` and `fill` taken from `default` where it needs them."""
        has_data = self.file is not None or self.values is not None
        like = None if has_data or self.shape is not None else self.like or default.like
        return self.model_copy(update={"like": like, "fill": self.fill or default.fill})
