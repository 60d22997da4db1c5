"""Defines the `matmul` op's keys, and the choices that every program shares."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator

from shardsim.config.errors import InputError
from shardsim.config.model import one_of
from shardsim.hardware.arithmetic import arithmetic_of
from shardsim.hardware.spec import Fidelity, FidelityName
from shardsim.ops.base import (
    Alternative,
    Expected,
    Needs,
    Operand,
    Shards,
    TensorOp,
    Types,
    expected_rows,
)
from shardsim.ops.context import Context, Memories
from shardsim.ops.matmul.alternatives import every_setting, nearby
from shardsim.ops.matmul.maps import parse_maps
from shardsim.ops.matmul.numerics import Numerics
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.ops.matmul.problem import LHS, OUT, RHS, Problem
from shardsim.ops.matmul.programs.base import MatmulRequest
from shardsim.ops.matmul.programs.choice import choose_program
from shardsim.ops.matmul.programs.registry import PROGRAMS, ProgramKeys
from shardsim.ops.matmul.reference import exact_product
from shardsim.ops.plan import OUTPUT, Arrangements, Plan, Port, PortValues
from shardsim.tensors.dtypes import DTypeName, is_block_float, is_integer, storage
from shardsim.tensors.values import TensorType

Cast = Literal["cast_signed", "cast_unsigned"]

_TENSIX_KEYS = ("fidelity", "fp32_acc", "packer_l1_acc")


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
    program: ProgramKeys = ProgramKeys()
    fidelity: Fidelity | None = None
    fp32_acc: bool | None = None
    packer_l1_acc: bool | None = None

    def overwrites(self) -> dict[Port, Port]:
        return {OUTPUT: "init"} if self.in_place and self.init else {}

    def infer(self, context: Context) -> Types:
        request = context.once(self._request)
        return {OUTPUT: TensorType(request.whole.output_shape, request.numerics.out)}

    def placements(self, context: Context) -> Shards:
        problem = context.once(self._request).whole
        operands = {"lhs": LHS, "rhs": RHS, "init": OUT, OUTPUT: OUT}
        return {port: problem.shard(operand) for port, operand in operands.items()}

    def layouts(self, context: Context, memories: Memories) -> Needs:
        request = context.once(self._request)
        kind = self.program.kind or choose_program(request, self.program, memories)
        keys = yield from self.program.program(kind, request).layouts(memories)
        return self.model_copy(update={"program": keys.model_copy(update={"kind": kind})})

    def lower(self, context: Context, tensors: Arrangements, l1_room_bytes: int) -> Plan:
        assert self.program.kind is not None
        program = PROGRAMS[self.program.kind](context.once(self._request), self.program)
        return program.lower(tensors, l1_room_bytes)

    def reference(self, context: Context, values: PortValues) -> Iterator[Expected]:
        request = context.once(self._request)
        product = exact_product(request.whole, request.numerics, values)
        return expected_rows(product, context.type(OUTPUT))

    def resolved(self, context: Context, plan: Plan) -> dict[str, Any]:
        assert isinstance(plan, MatmulPlan)
        numerics, program = context.once(self._request).numerics, dict(plan.program)
        if activation := numerics.activation:
            params = list(activation.named.values())
            program["fused_activation"] = {"kind": activation.kind, "params": params}
        if not arithmetic_of(context.hardware).has_fidelity:
            return {"program": program}
        return {"program": program} | {key: getattr(numerics, key) for key in _TENSIX_KEYS}

    def notes(self, context: Context) -> list[str]:
        has_fidelity = arithmetic_of(context.hardware).has_fidelity
        if not has_fidelity and self.model_fields_set & set(_TENSIX_KEYS):
            return ["This chip has IEEE arithmetic, so fidelity and accumulator flags are unused."]
        return []

    def alternatives(self, context: Context, plan: Plan) -> Iterator[Alternative]:
        assert isinstance(plan, MatmulPlan)
        request = context.once(self._request)
        yield from nearby(request, plan, states_fidelity=self.fidelity is not None)
        yield from super().alternatives(context, plan)

    def search_space(
        self, context: Context, plan: Plan, *, any_fidelity: bool
    ) -> Iterator[Alternative]:
        assert isinstance(plan, MatmulPlan)
        return every_setting(context.once(self._request), plan, any_fidelity=any_fidelity)

    def _request(self, context: Context) -> MatmulRequest:
        shapes = [
            context.type(port).shape for port in ("lhs", "rhs", "init") if getattr(self, port)
        ]
        problem = Problem.of(self.indexing_maps, shapes)
        self._check(context, problem)
        return MatmulRequest(
            context.floor, problem, self._numerics(context), self.memory, self.in_place
        )

    def _check(self, context: Context, problem: Problem) -> None:
        if 0 in problem.sizes.values() and not context.hardware.limits.empty_matmuls:
            raise InputError("this chip needs M, K and N above 0", "use --hw reference", "lhs")
        if self.bias:
            shape, n = context.type("bias").shape, problem.sizes["n"]
            if shape[-1:] != (n,) or any(size != 1 for size in shape[:-1]):
                raise InputError(f"its shape is {list(shape)}", f"use shape [{n}]", "bias")
        if self.memory.pages == "rows":
            raise InputError("a matmul writes tiles", "follow it with a reshard op", "memory.pages")
        if self.in_place:
            if self.init is None:
                raise InputError("there is no init to update", "add init", "in_place")
            if "memory" in self.model_fields_set:
                raise InputError("the output is init itself", "set memory on init", "memory")
            if context.names["init"] in (context.names["lhs"], context.names["rhs"]):
                problem_text = "init is also an input, so the result would depend on loop order"
                raise InputError(problem_text, "use in_place: false", "init")

    def _numerics(self, context: Context) -> Numerics:
        hardware = context.hardware
        lhs, rhs = context.type("lhs").dtype, context.type("rhs").dtype
        bias = context.type("bias").dtype if self.bias else None
        out = self._output_dtype(context, rhs if is_integer(lhs) and not is_integer(rhs) else lhs)
        allowed = [dtype for dtype in hardware.limits.matmul_dtypes if dtype in hardware.dtypes]
        arithmetic = arithmetic_of(hardware)
        if not arithmetic.multiplies_integers:
            allowed = [dtype for dtype in allowed if not is_integer(dtype)]
        for key, dtype in (("lhs", lhs), ("rhs", rhs), ("bias", bias), ("dtype", out)):
            if dtype and dtype not in allowed:
                fix = f"use one of {', '.join(allowed)}, or --hw reference"
                raise InputError(f"{hardware.name} has no {dtype} matmul", fix, key)
        activation = self.program.fused_activation
        if activation and is_integer(out) and not activation.function.takes_integers:
            fix = "use relu, or a float dtype"
            raise InputError(f"{activation.kind} needs floats", fix, "program.fused_activation")
        fp32_acc, packer_l1_acc = arithmetic.accumulator_flags(
            out, fp32_acc=self.fp32_acc, packer_l1_acc=self.packer_l1_acc
        )
        return Numerics(
            hardware,
            lhs,
            rhs,
            out,
            bias,
            has_init=self.init is not None,
            unsigned=self.cast == "cast_unsigned",
            fidelity=self.fidelity or self._default_fidelity(context, lhs, rhs),
            fp32_acc=fp32_acc,
            packer_l1_acc=packer_l1_acc,
            activation=activation,
        )

    def _output_dtype(self, context: Context, lhs: DTypeName) -> DTypeName:
        if self.init is None:
            narrow_integer = is_integer(lhs) and storage(lhs).itemsize < 4
            return self.dtype or ("i32" if narrow_integer else lhs)
        dtype = context.type("init").dtype
        if self.dtype not in (None, dtype):
            raise InputError(f"the result has init's type, {dtype}", f"use {dtype}", "dtype")
        return dtype

    def _default_fidelity(self, context: Context, lhs: DTypeName, rhs: DTypeName) -> FidelityName:
        """Returns the fidelity that TT-NN would choose."""
        if lhs == rhs == "f32":
            return context.hardware.dense_cores.float32_fidelity
        configured = self.program.model_fields_set - {"fused_activation"}
        return "lofi" if configured or (is_block_float(lhs) and is_block_float(rhs)) else "hifi2"
