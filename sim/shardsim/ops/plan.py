"""What lowering makes of an op: frozen data that gives both its time and its values."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from types import FunctionType
from typing import Any

import numpy as np
from pydantic import BaseModel

from shardsim.hardware.floorplan import FloorPlan
from shardsim.hardware.spec import Hardware
from shardsim.runtime.launch import Launch
from shardsim.tensors.tensor import Arrangement, Tensor
from shardsim.tensors.values import Values

# A port is an op's own name for one of its tensors, such as `lhs`, `inputs.1` or `output`.
Port = str
Arrangements = Mapping[Port, Arrangement]
Tensors = Mapping[Port, Tensor]
PortValues = Mapping[Port, Values]

OUTPUT: Port = "output"
HOST_BYTES_PER_VALUE = 12  # as stored, and in float64


@dataclass(frozen=True)
class Summary:
    """What scheduling and reports need to know of a plan."""

    cores: tuple[int, ...]  # on each chip, and held for the whole op
    flops: int = 0
    l1_buffer_bytes: int = 0
    buffer_cores: tuple[int, ...] = ()  # that hold those buffers, if not all of `cores`
    passes: float = 1  # of the matrix unit over each multiply-add
    imbalance: float = 1  # the busiest core's work over the mean
    is_given: bool = False  # whether its time is given, rather than simulated
    # These are estimates, by which a run that is too large for the host is refused at once.
    requests: int = 0  # on all chips, if far more than two for each page of the output
    host_bytes: int = 0  # to compute and check the values


@dataclass(frozen=True, eq=False)
class Plan(ABC):
    """Says which core does what. It knows tensors only by port, with no names or addresses."""

    floor: FloorPlan
    tensors: Arrangements

    @property
    def hardware(self) -> Hardware:
        return self.floor.hardware

    @cached_property
    def key(self) -> str:
        """Returns a digest of all the fields, so that plans with equal keys do the same work."""
        digest = hashlib.sha256()
        _feed(digest.update, self)
        return digest.hexdigest()

    @property
    def has_equal_chips(self) -> bool:
        """Tells whether every chip makes the same requests, and none of them leaves its chip."""
        return False

    @property
    def least_cycles(self) -> float:
        """Returns a duration that no simulation of this plan can beat."""
        return 0

    @property
    def rounding(self) -> str | None:
        """Returns all that rounding depends on, where tuning could change that."""
        return None

    @abstractmethod
    def summarize(self) -> Summary: ...

    @abstractmethod
    def kernels(self, launch: Launch, tensors: Tensors) -> None:
        """Starts the op's kernels on each of the launch's chips."""

    @abstractmethod
    def compute(self, values: PortValues) -> dict[Port, Values]:
        """Returns the values of each tensor that the op writes, split and rounded as planned."""


def _feed(update: Callable[[Any], None], value: Any) -> None:
    """Writes a value's content to a digest, in a form that no other value shares."""
    if value is None or isinstance(value, int | float | str | range | np.generic):
        update(f"{value!r},".encode())
        return
    update(f"{type(value).__qualname__}(".encode())
    if isinstance(value, tuple | list):
        for item in value:
            _feed(update, item)
    elif isinstance(value, Mapping):
        _feed(update, list(value.items()))
    elif isinstance(value, np.ndarray):
        _feed(update, (value.dtype.name, value.shape))
        update(np.ascontiguousarray(value).ravel().view(np.uint8))
    elif isinstance(value, BaseModel):
        update(value.model_dump_json(warnings=False).encode())
    elif isinstance(value, FunctionType):
        update(f"{value.__module__}.{value.__qualname__}".encode())
    elif is_dataclass(value):
        _feed(update, [getattr(value, field.name) for field in fields(value)])
    else:
        raise TypeError(f"a plan holds only plain data, and {type(value)} is not")
    update(b")")
