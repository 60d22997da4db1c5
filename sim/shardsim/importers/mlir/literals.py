"""Reads the numbers in an attribute: a scalar, a splat, nested lists, or a blob of bytes."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardsim.importers.mlir.syntax import Aliases, SyntaxNodes, after, inside, joined, split
from shardsim.importers.mlir.types import shaped
from shardsim.tensors.dtypes import SPELLINGS, Array, storage

DENSE = ("dense", "dense_resource")

_DECIMAL = re.compile(r"(- |\+ )?\d+(\.\d*)?([eE]( [-+] )?\d+)?")
_HEXADECIMAL = re.compile(r"(- )?0x[\da-fA-F]+")
_ALIGNMENT_BYTES = 4  # these come first in a resource


class ElidedError(ValueError):
    """Signals that the file names a constant's values, but does not hold them."""


def read_literal(nodes: SyntaxNodes, aliases: Aliases, resources: Mapping[str, str]) -> Array:
    """Returns the values of `literal : type`, which have no axes if they are all the same.

    Raises `ValueError` if the literal is not one that MLIR allows for a type that is known here.
    """
    literal, written = split(nodes, ":")[0], aliases.resolve(after(nodes, ":")[:1])
    if not literal or literal[0].text not in DENSE:
        default = "f64" if "." in joined(literal) else "i64"
        return _numbers([literal], _dtype(joined(written) or default)).reshape(())
    type = shaped(after(nodes, ":"), aliases)
    if type is None:
        raise ValueError
    sizes, dtype = [size or 0 for size in type.sizes], _dtype(type.element)
    content = inside(literal, "<")
    text = "".join(node.text for node in content).strip('"')
    if literal[0].text == "dense_resource":
        if text not in resources:
            raise ElidedError
        array = _blob(bytes.fromhex(resources[text])[_ALIGNMENT_BYTES:], dtype, math.prod(sizes))
    elif content and content[0].text.startswith('"'):
        array = _blob(bytes.fromhex(text.removeprefix("0x")), dtype, math.prod(sizes))
    else:
        array = _numbers(_elements(content, sizes if text == "[" else []), dtype)
    bits = array.view(f"u{dtype.itemsize}")
    is_splat = bits.size and (bits == bits[0]).all()
    return array[:1].reshape(()) if is_splat else array.reshape(sizes)


def _dtype(element: str) -> np.dtype[Any]:
    """Returns the NumPy type of an element, in which a signless integer is signed."""
    if match := re.fullmatch(r"(?:s|(u))?i(8|16|32|64)", element):
        return np.dtype(f"{match[1] or ''}int{match[2]}")
    if element in ("f16", "bf16", "f32", "f64"):
        return storage(SPELLINGS[element])
    if element in ("i1", "index"):
        return np.dtype(bool if element == "i1" else np.int64)
    raise ValueError


def _blob(data: bytes, dtype: np.dtype[Any], count: int) -> Array:
    """Returns the `count` values in little-endian bytes, or the one value of a splat."""
    array = np.frombuffer(data, dtype)
    if dtype.kind == "b" and len(data) != count and len(data) == math.ceil(count / 8):
        return np.unpackbits(array.view(np.uint8), count=count, bitorder="little").astype(bool)
    if array.size not in (1, count):
        raise ValueError
    return array.view(np.uint8) != 0 if dtype.kind == "b" else array


def _elements(nodes: SyntaxNodes, sizes: list[int]) -> list[SyntaxNodes]:
    """Returns the elements of nested lists in order, which must have the given sizes."""
    if not sizes:
        return [nodes]
    parts = [part for part in split(inside(nodes, "[")) if part]
    if len(nodes) != 1 or len(parts) != sizes[0]:
        raise ValueError
    return [element for part in parts for element in _elements(part, sizes[1:])]


def _numbers(elements: list[SyntaxNodes], dtype: np.dtype[Any]) -> Array:
    with np.errstate(over="ignore"):
        return np.array([_number(element, dtype) for element in elements]).astype(dtype)


def _number(nodes: SyntaxNodes, dtype: np.dtype[Any]) -> float | np.generic:
    spaced, text = " ".join(node.text for node in nodes), joined(nodes)
    if spaced in ("true", "false"):
        return _from_bits(int(spaced == "true"), np.dtype(bool))
    if _HEXADECIMAL.fullmatch(spaced):  # for a float, these are its bits
        return _from_bits(int(text, 16), dtype)
    if not _DECIMAL.fullmatch(spaced):
        raise ValueError
    if dtype.kind in "iub":
        return _from_bits(int(re.sub(r"\.0*$", "", text)), dtype)
    return float(text)


def _from_bits(bits: int, dtype: np.dtype[Any]) -> np.generic:
    """Returns the value with these bits, so that 255 and -1 are the same `i8`."""
    limit = 2 if dtype.kind == "b" else 256**dtype.itemsize
    if not (-limit // 2 if dtype.kind in "ib" else 0) <= bits < limit:
        raise ValueError
    number: np.generic = np.frombuffer((bits % limit).to_bytes(dtype.itemsize, "little"), dtype)[0]
    return number
