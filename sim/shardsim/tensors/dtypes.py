"""The number formats, their sizes, and conversion between them on the host."""

from typing import Annotated, Any, Literal, get_args

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from shardsim.config.errors import InputError
from shardsim.config.model import one_of
from shardsim.tensors.blocks import BLOCK_VALUES

Array = NDArray[Any]
Ints = NDArray[np.int64]

TILE = 32

DTypeName = Literal[
    "f64", "f32", "f16", "bf16", "bfp8", "bfp4", "i8", "i16", "i32", "i64", "u8", "u32"
]
ALL_DTYPES: tuple[DTypeName, ...] = get_args(DTypeName)

# How values are held on the host. Every block-float value is also a bfloat16.
_STORAGE: dict[DTypeName, Any] = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "bfp8": ml_dtypes.bfloat16,
    "bfp4": ml_dtypes.bfloat16,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "u8": np.uint8,
    "u32": np.uint32,
}
MAGNITUDE_BITS: dict[DTypeName, int] = {"bfp8": 7, "bfp4": 3}

_BY_NUMPY_NAME = {
    np.dtype(_STORAGE[dtype]).name: dtype for dtype in ALL_DTYPES if dtype not in MAGNITUDE_BITS
}
SPELLINGS: dict[str, DTypeName] = {
    **{name: name for name in ALL_DTYPES},
    **_BY_NUMPY_NAME,
    **dict.fromkeys(("double", "fp64"), "f64"),
    **dict.fromkeys(("float", "fp32"), "f32"),
    **dict.fromkeys(("half", "fp16"), "f16"),
    **dict.fromkeys(("bfloat8_b", "bfloat8", "bfp8_b", "bfp_bf8"), "bfp8"),
    **dict.fromkeys(("bfloat4_b", "bfloat4", "bfp4_b", "bfp_bf4"), "bfp4"),
    **{"int": "i32", "long": "i64", "ui8": "u8", "ui32": "u32"},
    **{"si8": "i8", "si16": "i16", "si32": "i32", "si64": "i64", "float16_b": "bf16"},
}
DType = Annotated[DTypeName, one_of(DTypeName, **SPELLINGS)]


def storage(dtype: DTypeName) -> np.dtype[Any]:
    """Returns the NumPy type that holds values of `dtype` on the host."""
    result: np.dtype[Any] = np.dtype(_STORAGE[dtype])
    return result


def is_integer(dtype: DTypeName) -> bool:
    return dtype[0] in "iu"


def is_block_float(dtype: DTypeName) -> bool:
    return dtype in MAGNITUDE_BITS


def tile_bytes(dtype: DTypeName) -> int:
    """Returns the size of one 32x32 tile, with any shared exponents."""
    if is_block_float(dtype):
        value_bits = MAGNITUDE_BITS[dtype] + 1  # with the sign
        exponent_bytes = TILE * TILE // BLOCK_VALUES
        return TILE * TILE * value_bits // 8 + exponent_bytes
    return TILE * TILE * storage(dtype).itemsize


def exact_below(dtype: DTypeName) -> int:
    """Returns a limit below which `dtype` holds every whole number from 0 exactly."""
    if is_integer(dtype):
        return int(np.iinfo(storage(dtype)).max) + 1
    bits: int = ml_dtypes.finfo(storage(dtype)).nmant + 1  # type: ignore[no-untyped-call]
    return 1 << MAGNITUDE_BITS.get(dtype, bits)


def accumulator(dtype: DTypeName) -> np.dtype[Any]:
    """Returns the type that sums of `dtype` are computed in: at least f32, or its own integer."""
    return storage(dtype if is_integer(dtype) or dtype == "f64" else "f32")


def dtype_of(numpy_dtype: np.dtype[Any]) -> DTypeName:
    """Returns our name for a NumPy type, or for the narrowest of our types that holds it."""
    wider: dict[str, DTypeName] = {"bool": "u8", "uint16": "u32", "uint64": "i64"}
    known = _BY_NUMPY_NAME | wider
    if numpy_dtype.name not in known:
        raise InputError(f"the array holds {numpy_dtype}", "save it as floats or integers")
    return known[numpy_dtype.name]


def convert(values: Array, dtype: DTypeName) -> Array:
    """Rounds to `dtype` as a host would: floats to nearest even, and integers by wrapping."""
    if is_block_float(dtype):
        from shardsim.tensors.rounding import round_on_host  # it imports Numba

        bits = round_on_host(convert(values, "f32"), MAGNITUDE_BITS[dtype]).view(np.uint32)
        return np.asarray(bits >> 16, np.uint16).view(storage(dtype))  # far quicker than a cast
    if is_integer(dtype) and values.dtype.kind not in "iub":
        values = np.trunc(values.astype(np.float64))
        check_range(values, dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(storage(dtype), copy=False)


def check_range(values: Array, dtype: DTypeName) -> None:
    """Refuses values that an integer type cannot hold, NaN included."""
    limits = np.iinfo(storage(dtype))
    if not values.size:
        return
    for extreme in (values.min(), values.max()):
        if not limits.min <= extreme.item() <= limits.max:
            raise InputError(
                f"{extreme} has no {dtype} value",
                f"keep the values from {limits.min} to {limits.max}, or use a wider dtype",
            )


def exported(values: Array) -> Array:
    """Returns the values as plain NumPy can store them: bf16 and block floats become float32."""
    return values.astype(np.float32) if values.dtype == ml_dtypes.bfloat16 else values


def common_dtype(dtypes: list[DTypeName]) -> DTypeName:
    """Returns the widest of `dtypes`, where a float is wider than any integer."""
    if {"f16", "bf16"} <= set(dtypes) and "f64" not in dtypes:
        return "f32"
    if all(map(is_integer, dtypes)):
        return dtype_of(np.result_type(*map(storage, dtypes)))
    return max(dtypes, key=lambda dtype: (not is_integer(dtype), tile_bytes(dtype)))


def widened(values: Array, dtypes: list[DTypeName]) -> Array:
    """Returns the values in the type that arithmetic on a mix of `dtypes` is done in."""
    common = common_dtype(dtypes)
    return values.astype(np.int64 if is_integer(common) else accumulator(common))
