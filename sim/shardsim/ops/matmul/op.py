"""The `matmul` op's keys, and the choices that every program shares."""

from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator

from shardsim.config.errors import InputError
from shardsim.config.model import one_of
from shardsim.hardware.spec import Fidelity, FidelityName
from shardsim.ops.base import Operand, Plan, Site, TensorOp
from shardsim.ops.matmul import dram_sharded, multicast
from shardsim.ops.matmul.choice import choose_program
from shardsim.ops.matmul.maps import parse_maps
from shardsim.ops.matmul.numerics import Numerics
from shardsim.ops.matmul.plan import TENSIX_KEYS, MatmulPlan
from shardsim.ops.matmul.problem import Problem
from shardsim.ops.matmul.program import Program
from shardsim.ops.matmul.work import Brief
from shardsim.tensors.dtypes import DTypeName, is_block_float, is_integer, storage

Cast = Literal["cast_signed", "cast_unsigned"]


class Matmul(TensorOp):
    operand_keys: ClassVar = ("lhs", "rhs", "init", "bias")

    lhs: Operand
    rhs: Operand
    init: Operand | None = None
    bias: Operand | None = None
    indexing_maps: (
        Annotated[str, BeforeValidator(parse_maps, json_schema_input_type=str | list[str])] | None
    ) = None
    cast: Annotated[Cast, one_of(Cast, signed="cast_signed", unsigned="cast_unsigned")] = (
        "cast_signed"
    )
    in_place: bool = False
    program: Program = Program()
    fidelity: Fidelity | None = None
    fp32_acc: bool | None = None
    packer_l1_acc: bool | None = None

    def overwrites(self) -> list[str]:
        return [self.init] if self.in_place and self.init else []

    def plan(self, site: Site) -> Plan:
        names = [name for name in (self.lhs, self.rhs, self.init) if name]
        problem = Problem.of(self.indexing_maps, [site.type_of(name).shape for name in names])
        self._check(site, problem)
        brief = Brief(
            site,
            problem,
            self._numerics(site),
            self.program,
            self.lhs,
            self.rhs,
            self.bias,
            self.init,
            self.in_place,
            self.memory,
        )
        kind = self.program.kind or choose_program(brief)
        self.program.check_fields(kind)
        work = dram_sharded.plan(brief) if kind == "dram_sharded" else multicast.plan(brief, kind)
        notes: tuple[str, ...] = ()
        if site.hardware.arithmetic == "ieee" and self.model_fields_set.intersection(TENSIX_KEYS):
            notes = (
                "This chip has IEEE arithmetic, so fidelity and accumulator flags are unused.",
            )
        return MatmulPlan(site.name, brief, work, notes)

    def _check(self, site: Site, problem: Problem) -> None:
        if 0 in problem.sizes.values() and not site.hardware.limits.empty_matmuls:
            raise InputError("this chip needs M, K and N above 0", "use --hw reference", "lhs")
        if self.bias:
            shape, n = site.type_of(self.bias).shape, problem.sizes["n"]
            if shape[-1:] != (n,) or any(size != 1 for size in shape[:-1]):
                raise InputError(f"its shape is {list(shape)}", f"use shape [{n}]", "bias")
        if self.memory.pages == "rows":
            raise InputError("a matmul writes tiles", "follow it with a reshard op", "memory.pages")
        if self.in_place:
            if self.init is None:
                raise InputError("there is no init to update", "add init", "in_place")
            if "memory" in self.model_fields_set:
                raise InputError("the output is init itself", "set memory on init", "memory")
            if any(site.same_tensor(self.init, name) for name in (self.lhs, self.rhs)):
                problem_text = "init is also an input, so the result would depend on loop order"
                raise InputError(problem_text, "use in_place: false", "init")

    def _numerics(self, site: Site) -> Numerics:
        hardware = site.hardware
        lhs, rhs = site.type_of(self.lhs).dtype, site.type_of(self.rhs).dtype
        bias = site.type_of(self.bias).dtype if self.bias else None
        out = self._output_dtype(site, rhs if is_integer(lhs) and not is_integer(rhs) else lhs)
        allowed = [dtype for dtype in hardware.limits.matmul_dtypes if dtype in hardware.dtypes]
        tensix = hardware.arithmetic == "tensix"
        if tensix:
            allowed = [dtype for dtype in allowed if not is_integer(dtype)]
        for key, dtype in (("lhs", lhs), ("rhs", rhs), ("bias", bias), ("dtype", out)):
            if dtype and dtype not in allowed:
                fix = f"use one of {', '.join(allowed)}, or --hw reference"
                raise InputError(f"{hardware.name} has no {dtype} matmul", fix, key)
        activation = self.program.fused_activation
        if activation and is_integer(out) and activation.kind != "relu":
            fix = "use relu, or a float dtype"
            raise InputError(f"{activation.kind} needs floats", fix, "program.fused_activation")
        fp32_acc = out == "f32" if self.fp32_acc is None else self.fp32_acc
        packer_l1_acc = out != "f32" if self.packer_l1_acc is None else self.packer_l1_acc
        return Numerics(
            hardware,
            lhs,
            rhs,
            out,
            bias,
            has_init=self.init is not None,
            unsigned=self.cast == "cast_unsigned",
            fidelity=self.fidelity or self._default_fidelity(site, lhs, rhs),
            fp32_acc=fp32_acc and tensix,
            packer_l1_acc=packer_l1_acc or not tensix,
            activation=activation,
        )

    def _output_dtype(self, site: Site, lhs: DTypeName) -> DTypeName:
        if self.init is None:
            narrow_integer = is_integer(lhs) and storage(lhs).itemsize < 4
            return self.dtype or ("i32" if narrow_integer else lhs)
        dtype = site.type_of(self.init).dtype
        if self.dtype not in (None, dtype):
            raise InputError(f"the result has init's type, {dtype}", f"use {dtype}", "dtype")
        return dtype

    def _default_fidelity(self, site: Site, lhs: DTypeName, rhs: DTypeName) -> FidelityName:
        """TT-NN's choice."""
        if lhs == rhs == "f32":
            return site.hardware.dense_cores.float32_fidelity
        configured = self.program.model_fields_set - {"fused_activation"}
        return "lofi" if configured or (is_block_float(lhs) and is_block_float(rhs)) else "hifi2"
