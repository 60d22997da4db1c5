"""Gathers the rules that differ between the kinds of arithmetic that a chip can have."""

from abc import ABC, abstractmethod
from typing import ClassVar

from shardsim.hardware.spec import ArithmeticName, Hardware
from shardsim.tensors.dtypes import DTypeName, is_integer


class Arithmetic(ABC):
    """Says how one kind of arithmetic multiplies, and in which formats it keeps its sums."""

    has_fidelity: ClassVar[bool]  # whether a matmul obeys its fidelity and accumulator flags
    multiplies_integers: ClassVar[bool]
    truncates_bf16_sums: ClassVar[bool]  # in a table's gradient, instead of rounding them

    @abstractmethod
    def accumulator_flags(
        self, out: DTypeName, *, fp32_acc: bool | None, packer_l1_acc: bool | None
    ) -> tuple[bool, bool]:
        """Returns the `fp32_acc` and `packer_l1_acc` in effect, given any that the op sets."""

    @abstractmethod
    def partial_dtype(self, out: DTypeName, *, fp32_acc: bool, packer_l1_acc: bool) -> DTypeName:
        """Returns the dtype that a matmul stores its sums in between K steps."""

    @abstractmethod
    def gradient_accumulator(self, grad: DTypeName) -> DTypeName:
        """Returns the dtype that a table's gradient is summed in, unless the op names one."""


class IeeeArithmetic(Arithmetic):
    """Multiplies every bit of its operands, and sums floats in at least f32."""

    has_fidelity = False
    multiplies_integers = True
    truncates_bf16_sums = False

    def accumulator_flags(
        self, out: DTypeName, *, fp32_acc: bool | None, packer_l1_acc: bool | None
    ) -> tuple[bool, bool]:
        """Returns fixed flags: sums take no extra room in dest, and are always added in L1."""
        return False, True

    def partial_dtype(self, out: DTypeName, *, fp32_acc: bool, packer_l1_acc: bool) -> DTypeName:
        return out if is_integer(out) or out == "f64" else "f32"

    def gradient_accumulator(self, grad: DTypeName) -> DTypeName:
        return "f64" if grad == "f64" else "f32"


class TensixArithmetic(Arithmetic):
    """Multiplies the bits that the fidelity covers, and sums in bf16 unless told otherwise."""

    has_fidelity = True
    multiplies_integers = False
    truncates_bf16_sums = True

    def accumulator_flags(
        self, out: DTypeName, *, fp32_acc: bool | None, packer_l1_acc: bool | None
    ) -> tuple[bool, bool]:
        return (
            out == "f32" if fp32_acc is None else fp32_acc,
            out != "f32" if packer_l1_acc is None else packer_l1_acc,
        )

    def partial_dtype(self, out: DTypeName, *, fp32_acc: bool, packer_l1_acc: bool) -> DTypeName:
        if fp32_acc:
            return "f32"
        return "bf16" if packer_l1_acc else out

    def gradient_accumulator(self, grad: DTypeName) -> DTypeName:
        return "bf16"


_KINDS: dict[ArithmeticName, Arithmetic] = {"ieee": IeeeArithmetic(), "tensix": TensixArithmetic()}


def arithmetic_of(hardware: Hardware) -> Arithmetic:
    """Returns the rules of the arithmetic that a chip's `arithmetic` key names."""
    return _KINDS[hardware.arithmetic]
