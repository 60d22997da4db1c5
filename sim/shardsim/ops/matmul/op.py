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
    BrokenRule,
    Expected,
    Needs,
    Operand,
    Sequel,
    Shards,
    TensorOp,
    Types,
    expected_rows,
)
from shardsim.ops.context import Context, Memories
from shardsim.ops.copies import Reshard
from shardsim.ops.elementwise import Elementwise
from shardsim.ops.matmul.alternatives import Alternatives
from shardsim.ops.matmul.maps import parse_maps
from shardsim.ops.matmul.numerics import Numerics
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.ops.matmul.problem import LHS, OUT, RHS, Problem
from shardsim.ops.matmul.programs.base import MatmulRequest
from shardsim.ops.matmul.programs.choice import blocking_of, choose_program
from shardsim.ops.matmul.programs.keys import BLOCKING_KEYS
from shardsim.ops.matmul.programs.registry import ProgramKeys
from shardsim.ops.matmul.reference import exact_product
from shardsim.ops.matmul.rules import broken_rules
from shardsim.ops.matmul.shapes import problem_of
from shardsim.ops.plan import OUTPUT, Arrangements, Plan, Port, PortValues
from shardsim.tensors.dtypes import DTypeName, is_block_float, is_integer, storage
from shardsim.tensors.memory import Memory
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
    lhs_memory: Memory | None = None
    result_memory: Memory | None = None
    program: ProgramKeys = ProgramKeys()
    fidelity: Fidelity | None = None
    fp32_acc: bool | None = None
    packer_l1_acc: bool | None = None

    def overwrites(self) -> dict[Port, Port]:
        return {OUTPUT: "init"} if self.in_place and self.init else {}

    def infer(self, context: Context) -> Types:
        request = context.once(self._request)
        return {OUTPUT: TensorType(request.whole.output_shape, request.numerics.out)}

    def sequels(self, context: Context) -> list[Sequel]:
        """Returns what TT-NN runs apart: adding a bias that is no row, and moving the result."""
        if self._adds_bias_apart(context):
            keys = {"op": "elementwise", "dtype": context.type(OUTPUT).dtype, "memory": self.memory}
            add = Elementwise.parse(keys | {"fn": "add", "inputs": [OUTPUT, "bias"]})
            if not (activation := self.program.fused_activation):
                return [Sequel("add_bias", add)]
            activate = Elementwise.parse(keys | {"fn": activation, "inputs": [OUTPUT]})
            return [Sequel("add_bias", add), Sequel("activation", activate)]
        if self.result_memory:
            move = Reshard.parse({"op": "reshard", "input": OUTPUT, "memory": self.memory})
            return [Sequel("reshard", move)]
        return []

    def placements(self, context: Context) -> Shards:
        problem = context.once(self._request).whole
        operands = {"lhs": LHS, "rhs": RHS, "init": OUT, OUTPUT: OUT}
        return {
            port: problem.shard(operand, len(context.type(port).shape))
            for port, operand in operands.items()
            if port in context.types
        }

    def layouts(self, context: Context, memories: Memories) -> Needs:
        request = context.once(self._request)
        choice = memories.once(lambda: choose_program(request, self.program, memories))
        keys = yield from choice.keys.program(request).layouts(memories)
        return self.model_copy(update={"program": keys.model_copy(update=choice.blocking)})

    def lower(self, context: Context, tensors: Arrangements, l1_room_bytes: int) -> Plan:
        return next(self.program.program(context.once(self._request)).plans(tensors, l1_room_bytes))

    def reference(self, context: Context, values: PortValues) -> Iterator[Expected]:
        request = context.once(self._request)
        product = exact_product(request.whole, request.numerics, values)
        return expected_rows(product, context.type(OUTPUT))

    def resolved(self, context: Context, plan: Plan) -> dict[str, Any]:
        assert isinstance(plan, MatmulPlan)
        numerics, program = context.once(self._request).numerics, dict(plan.program)
        if activation := self.program.fused_activation:
            params = list(activation.named.values())
            program["fused_activation"] = {"kind": activation.kind, "params": params}
        settled: dict[str, Any] = {"program": program}
        if self.result_memory:  # it is the sequel that writes in `memory`
            settled["result_memory"] = plan.tensors[OUTPUT].layout.described()
            settled["memory"] = self.memory.model_dump(mode="json", exclude_none=True)
        if not arithmetic_of(context.hardware).has_fidelity:
            return settled
        return settled | {key: getattr(numerics, key) for key in _TENSIX_KEYS}

    def broken_rules(self, context: Context, plan: Plan) -> Iterator[BrokenRule]:
        assert isinstance(plan, MatmulPlan)
        return broken_rules(plan)

    def notes(self, context: Context) -> list[str]:
        has_fidelity = arithmetic_of(context.hardware).has_fidelity
        if not has_fidelity and self.model_fields_set & set(_TENSIX_KEYS):
            return ["This chip has IEEE arithmetic, so fidelity and accumulator flags are unused."]
        if self.program.kind == "minimal" and self.packer_l1_acc is False:
            return ["The packer of `minimal` always adds in L1, so packer_l1_acc is unused."]
        return []

    def alternatives(self, context: Context, plan: Plan) -> Iterator[Alternative]:
        yield from self._alternatives(context, plan).nearby()
        yield from super().alternatives(context, plan)

    def search_space(
        self, context: Context, plan: Plan, *, any_fidelity: bool
    ) -> Iterator[Alternative]:
        return self._alternatives(context, plan).every_setting(any_fidelity=any_fidelity)

    def completions(
        self, context: Context, plan: Plan, l1_room_bytes: int
    ) -> Iterator[tuple[dict[str, Any], Plan]]:
        assert isinstance(plan, MatmulPlan)
        shares = {key: value for key, value in plan.program.items() if key not in BLOCKING_KEYS}
        program = ProgramKeys.parse(shares).program(context.once(self._request))
        written = self.program.model_dump(mode="json", exclude_unset=True)
        for each in program.plans(plan.tensors, l1_room_bytes):
            yield {"program": written | shares | blocking_of(each)}, each

    def _alternatives(self, context: Context, plan: Plan) -> Alternatives:
        assert isinstance(plan, MatmulPlan)
        stated = self.model_dump(mode="json", exclude_unset=True)
        return Alternatives(context.once(self._request), plan, stated)

    def _request(self, context: Context) -> MatmulRequest:
        problem = context.once(self._problem)
        self._check(context, problem)
        return MatmulRequest(
            context.floor,
            problem,
            self._numerics(context),
            memory=self.result_memory or self.memory,
            memory_key="result_memory" if self.result_memory else "memory",
            lhs_memory=self.lhs_memory,
            in_place=self.in_place,
        )

    def _problem(self, context: Context) -> Problem:
        ports = [port for port in ("lhs", "rhs", "init") if getattr(self, port)]
        return problem_of(self.indexing_maps, [context.type(port).shape for port in ports])

    def _adds_bias_apart(self, context: Context) -> bool:
        """Tells whether there is a bias that is not one row, which the kernels could add."""
        if not self.bias:
            return False
        shape, n = context.type("bias").shape, context.once(self._problem).sizes["n"]
        return shape[-1:] != (n,) or any(size != 1 for size in shape[:-1])

    def _check(self, context: Context, problem: Problem) -> None:
        if 0 in problem.sizes.values() and not context.hardware.limits.empty_matmuls:
            raise InputError("this chip needs M, K and N above 0", "use --hw reference", "lhs")
        if self._adds_bias_apart(context):
            shape, whole = context.type("bias").shape, problem.output_shape
            sizes = zip(reversed(shape), reversed(whole), strict=False)
            is_broadcast = len(shape) <= len(whole) and all(own in (1, n) for own, n in sizes)
            needs_row = self.in_place or self.cast == "cast_unsigned"
            if needs_row or not is_broadcast:
                other = "" if needs_row else f", or one that broadcasts to {list(whole)}"
                fix = f"use shape [{problem.sizes['n']}]{other}"
                raise InputError(f"its shape is {list(shape)}", fix, "bias")
        for key in ("memory", "lhs_memory", "result_memory"):
            is_final = key == "memory" and self.result_memory
            if (memory := getattr(self, key)) and memory.pages == "rows" and not is_final:
                fix = "follow it with a reshard op" if key == "memory" else "use pages: tiles"
                raise InputError("a matmul works in tiles", fix, (key, "pages"))
        if self.in_place:
            if self.init is None:
                raise InputError("there is no init to update", "add init", "in_place")
            for key in sorted({"memory", "result_memory"} & self.model_fields_set):
                raise InputError("the output is init itself", "set memory on init", key)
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
        if self._adds_bias_apart(context):
            bias, activation = None, None
        is_minimal = self.program.kind == "minimal"
        fp32_acc, packer_l1_acc = arithmetic.accumulator_flags(
            out,
            fp32_acc=True if is_minimal and self.fp32_acc is None else self.fp32_acc,
            packer_l1_acc=self.packer_l1_acc,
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
        if self.program.kind == "minimal":
            return "hifi2"
        if lhs == rhs == "f32":
            return context.hardware.dense_cores.float32_fidelity
        configured = self.program.model_fields_set - {"fused_activation"}
        return "lofi" if configured or (is_block_float(lhs) and is_block_float(rhs)) else "hifi2"
