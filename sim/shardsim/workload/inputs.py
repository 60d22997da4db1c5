"""A workload's input tensors: from files, from the caller, written out, or generated."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shardsim.config.errors import CapacityError, InputError, suggest, under
from shardsim.config.host import check_host_memory
from shardsim.tensors.dtypes import Array, Ints, check_range, convert, dtype_of, is_integer, storage
from shardsim.tensors.files import matching_files, open_data
from shardsim.tensors.fills import PROBED_VALUES, Fill, Generated
from shardsim.tensors.losses import Loss, loss
from shardsim.tensors.spec import TensorSpec
from shardsim.tensors.values import Stored, TensorType, Values
from shardsim.workload.loading import Workload

MAX_VALUES = 2**48
MAX_IDS = 2**28
_HOST_BYTES_PER_ID = 120  # while they are sorted into partitions


class Input:
    """An input, whose type is known at once and whose values are made only when needed."""

    def __init__(
        self, name: str, spec: TensorSpec, workload: Workload, given: ArrayLike | None = None
    ) -> None:
        self.name, self.spec = name, spec
        self._workload = workload
        self._given = given is not None
        self._values: Values | None = None
        self.row_splits: Ints | None = None
        self._warnings: list[str] = []
        self._is_typed = given is None and spec.file is None  # so its numbers have no width
        with workload.locations.locating(), under("tensors", name):
            folder = workload.locations.folder_of(("tensors", name, "file"))
            from_file = spec.file is not None and given is None
            self.files = matching_files(str(spec.file), folder) if from_file else []
            self._array = self._read(given)
            self.type = self._type()

    def batch(self, index: int) -> "Input":
        """Returns the input as read from one of the files that its pattern matches."""
        if index == 0 or len(self.files) < 2:
            return self
        spec = self.spec.model_copy(update={"file": str(self.files[index])})
        return Input(self.name, spec, self._workload)

    def values(self) -> Values:
        return self._made(None, whole=False)

    def ids(self, limit: int | None, sorted: bool) -> Ints:
        """Returns its values as whole numbers. The arguments complete a fill that lacks them."""
        if self.type.size > MAX_IDS:
            problem = f"{self.type.size:,} ids are too many to simulate"
            raise CapacityError(problem, f"use at most {MAX_IDS:,}")
        fix = "use a smaller batch"
        check_host_memory(f"{self.type.size:,} ids", self.type.size * _HOST_BYTES_PER_ID, fix)
        if self._values is None:  # what was left out can still be made to suit ids
            unsupported = (
                is_integer(self.type.dtype)
                and self.type.dtype not in self._workload.hardware.dtypes
            )
            if self.spec.dtype is None and (self._array is None or unsupported):
                self.type = TensorType(self.type.shape, "i32")
            if self._array is None and self.spec.fill is None:
                self.spec = self.spec.model_copy(update={"fill": Fill(sorted=sorted)})
        array = self._made(limit, whole=True).dense()
        if not is_integer(self.type.dtype):
            array = array.astype(np.float64)
            if not (np.isfinite(array) & (array == np.floor(array))).all():
                first = array[~np.isfinite(array) | (array != np.floor(array))][0]
                raise InputError(
                    f"'{self.name}' holds fractions such as {first:g}, which cannot be ids",
                    "give whole numbers, with no thousands separators",
                )
        return array.astype(np.int64)

    def described(self) -> dict[str, Any]:
        """Returns its keys as a workload file would give them, with what was left out filled in."""
        described = {"shape": list(self.type.shape), "dtype": self.type.dtype}
        if self._array is None:
            made = self.values()
            assert isinstance(made, Generated)
            return described | {"fill": made.fill.described()}
        if self._given:
            return described
        return (
            described
            | self.spec.model_dump(include={"file", "key"}, exclude_none=True)
            | ({} if self.spec.file else {"values": self._array.tolist()})
        )

    def warnings(self) -> Iterator[str]:
        """Yields what is doubtful in how its values were read, and in any made so far."""
        yield from self._warnings
        if isinstance(self._values, Generated) and (lost := self._values.loss()):
            yield self._loss_warning(f"about {lost.destroyed / PROBED_VALUES:.0%} of its", lost)

    def _loss_warning(self, count: str, lost: Loss) -> str:
        return self._workload.locations.warning(
            ("tensors", self.name, "dtype"),
            f"{self.type.dtype} destroys {count} values, which {lost.fate}, and no error that is "
            "reported counts that; scale them, or use a dtype that holds them.",
        )

    def _made(self, id_limit: int | None, *, whole: bool) -> Values:
        if self._values is None:
            with self._workload.locations.locating(), under("tensors", self.name):
                self._values = self._make(id_limit, whole)
        return self._values

    def _make(self, id_limit: int | None, whole: bool) -> Values:
        type = self.type
        if self._array is None:
            with under("fill"):
                fill = (self.spec.fill or Fill()).completed(type, id_limit)
            return Generated(type, fill, f"{self._workload.seed}/{self.name}", whole=whole)
        with under("dtype"):
            if (
                is_integer(type.dtype)
                and self._array.dtype.itemsize != storage(type.dtype).itemsize
            ):
                check_range(self._array, type.dtype)
            converted = convert(self._array, type.dtype)
        if lost := loss(self._array, converted, type.dtype, exact=whole or is_integer(type.dtype)):
            count = f"{lost.destroyed:,} of its {type.size:,}"
            self._warnings.append(self._loss_warning(count, lost))
        return Stored(converted.reshape(type.shape), type.dtype)

    def _read(self, given: ArrayLike | None) -> Array | None:
        spec = self.spec
        if self.files:
            data = open_data(self.files[0])
            name = data.name_of(spec.key, self.name)
            self.row_splits = data.row_splits if name == data.main else None
            self._warnings += data.warnings
            self._is_typed = data.row_splits is not None and data.read(name).dtype.kind == "f"
            return data.read(name)
        if given is None and spec.values is None:
            return None
        try:
            array = np.asarray(spec.values if given is None else given)
            if gaps := array.dtype.kind == "O" and array.ravel().tolist().count(None):
                text = f"null was read as NaN, in {gaps:,} of the values; write .nan for that."
                key = "tensors", self.name, "values"
                self._warnings.append(self._workload.locations.warning(key, text))
            return array.astype(np.float64) if array.dtype.kind in "UO" else array
        except (ValueError, TypeError):
            fix = "give numbers in lists of equal length, such as [[1, 2], [3, 4]]"
            raise InputError("these values do not form an array", fix, "values") from None

    def _type(self) -> TensorType:
        spec, array = self.spec, self._array
        if array is None:
            if spec.shape is None:
                raise InputError("it has no shape and no data", "add shape: [32, 64], or a file")
            is_zipf = spec.fill is not None and spec.fill.kind == "zipf"
            type = TensorType(spec.shape, spec.dtype or ("i32" if is_zipf else "f32"))
            if max(type.size, *type.shape, 0) > MAX_VALUES:
                raise CapacityError(
                    f"{type} is too large", f"use under {MAX_VALUES:,} values", "shape"
                )
            return type
        own = dtype_of(array.dtype)
        if self._is_typed:
            own = "i32" if is_integer(own) else "f32"
        type = TensorType(array.shape if spec.shape is None else spec.shape, spec.dtype or own)
        axes = [[size for size in shape if size != 1] for shape in (array.shape, type.shape)]
        if axes[0] != axes[1] and (array.size != type.size or min(map(len, axes)) > 1):
            problem = f"the data has shape {list(array.shape)}, not {list(type.shape)}"
            raise InputError(problem, f"use {list(array.shape)}, or leave shape out", "shape")
        return type


def read_inputs(workload: Workload, given: Mapping[str, ArrayLike]) -> dict[str, Input]:
    inputs: dict[str, Input] = {}
    for name, spec in sorted(workload.tensors.items(), key=lambda item: item[1].like is not None):
        if spec.like is not None:
            if spec.like not in inputs:
                problem = f"there is no tensor called '{spec.like}' to be like"
                key = "tensors", name, "like"
                place = workload.locations.place_of(key)
                raise InputError(problem, suggest(spec.like, inputs), key, place)
            model = inputs[spec.like].type
            spec = spec.model_copy(
                update={"shape": model.shape, "dtype": spec.dtype or model.dtype}
            )
        inputs[name] = Input(name, spec, workload, given.get(name))
    return inputs
