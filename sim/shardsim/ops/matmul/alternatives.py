"""Proposes other settings for a matmul: a few nearby for `explain`, a whole space for `tune`."""

from collections.abc import Iterator
from itertools import product
from typing import Any, get_args

from shardsim.config.integers import divisors, largest_divisor
from shardsim.hardware.arithmetic import arithmetic_of
from shardsim.hardware.spec import FidelityName
from shardsim.ops.base import Alternative
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.ops.matmul.programs.base import MatmulRequest
from shardsim.ops.matmul.programs.registry import PROGRAMS
from shardsim.ops.plan import Port

_K_STEPS = (1, 2, 4, 8, 16, 32)  # each stands for the largest divisor of K up to it
_FIDELITIES = get_args(FidelityName)


def nearby(
    request: MatmulRequest, plan: MatmulPlan, *, states_fidelity: bool
) -> Iterator[Alternative]:
    """Yields wider and narrower K steps, lower fidelities and the other programs."""
    fidelity = _fidelity_in_use(request)
    kept = {} if states_fidelity else fidelity
    k_step, steps = plan.split.blocking.k_step, divisors(request.problem.tiles("k"))
    wider = [next((d for d in steps if d >= times * k_step), k_step) for times in (2, 4, 8)]
    narrower = max((d for d in steps if d < k_step), default=k_step)
    for step in sorted({*wider, narrower} - {k_step}):
        yield Alternative(f"K steps of {step} tiles", {"program.in0_block_w": step} | kept)
    if fidelity:
        for lower in _FIDELITIES[: _FIDELITIES.index(request.numerics.fidelity)][-2:]:
            yield Alternative(f"{lower} fidelity", {"fidelity": lower})
    for kind in PROGRAMS:
        if kind != plan.program["kind"]:
            keys = {"program": {"kind": kind} | _activation(request)} | kept
            yield Alternative(f"the {kind} program and its layouts", keys, _freed(plan))


def every_setting(
    request: MatmulRequest, plan: MatmulPlan, *, any_fidelity: bool
) -> Iterator[Alternative]:
    """Yields each program's variants at each K step, with three ways to place the inputs."""
    k_steps = sorted({largest_divisor(request.problem.tiles("k"), most) for most in _K_STEPS})
    fidelities = [_fidelity_in_use(request)]
    if any_fidelity and fidelities != [{}]:
        fidelities = [{"fidelity": each} for each in _FIDELITIES]
    for kind, program in PROGRAMS.items():
        for (keys, sharding), k_step, fidelity in product(
            program.variants(request), k_steps, fidelities
        ):
            settings = {"kind": kind} | keys | {"in0_block_w": k_step} | _activation(request)
            in_l1 = _freed(plan) | {"lhs": {"buffer": "l1"} | sharding}
            for memories in ({}, _freed(plan), in_l1):
                yield Alternative(f"the {kind} program", {"program": settings} | fidelity, memories)


def _fidelity_in_use(request: MatmulRequest) -> dict[str, Any]:
    """Returns the fidelity in use as a key, or no key if the chip has no fidelities.

    A change must state the fidelity, because naming a program changes the default.
    """
    has_fidelity = arithmetic_of(request.floor.hardware).has_fidelity
    return {"fidelity": request.numerics.fidelity} if has_fidelity else {}


def _activation(request: MatmulRequest) -> dict[str, Any]:
    if activation := request.numerics.activation:
        return {"fused_activation": activation.model_dump(mode="json", exclude_defaults=True)}
    return {}


def _freed(plan: MatmulPlan) -> dict[Port, dict[str, Any] | None]:
    """Returns a None for each operand's memory, which leaves it for the program to choose."""
    return {port: None for port in ("lhs", "rhs", "bias") if port in plan.tensors}
