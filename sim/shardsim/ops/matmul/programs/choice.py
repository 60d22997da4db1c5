"""Settles the program keys that a workload leaves open, by rehearsing the ways to fill them.

A chip that runs TT-NN gets TT-NN's own choice, unless that would break one of its rules. Otherwise
the plan with the least estimated time is taken, from among those that break none.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from shardsim.config.errors import InputError
from shardsim.ops.context import Memories
from shardsim.ops.matmul.costs import product_cycles
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.ops.matmul.programs.base import MatmulRequest, Settings
from shardsim.ops.matmul.programs.dram_sharded import DramSharded
from shardsim.ops.matmul.programs.keys import BLOCKING_KEYS
from shardsim.ops.matmul.programs.registry import FIELDS, PROGRAMS, ProgramKeys, ProgramKind
from shardsim.ops.matmul.programs.ttnn_defaults import ttnn_default
from shardsim.ops.matmul.rules import broken_rules

# A plan must promise this share of an earlier one's time, so that the usual one wins a near tie.
_WORTH_A_CHANGE = 0.98


@dataclass(frozen=True)
class Choice:
    keys: ProgramKeys  # with which to lay the tensors out
    plan: MatmulPlan | None = None  # or None if these keys will be refused
    reshards: int = 0

    @cached_property
    def blocking(self) -> Settings:
        return blocking_of(self.plan) if self.plan else {}

    @cached_property
    def broken_rules(self) -> int:
        """Returns how many rules of the chip's software the plan breaks."""
        assert self.plan
        return len(list(broken_rules(self.plan))) if self.plan.hardware.runs_ttnn else 0


def blocking_of(plan: MatmulPlan) -> Settings:
    return {key: plan.program[key] for key in BLOCKING_KEYS if key in plan.program}


def choose_program(request: MatmulRequest, given: ProgramKeys, memories: Memories) -> Choice:
    kinds = _possible_kinds(request, given, memories)
    usual = {} if len(kinds) == 1 else ttnn_default(request, given, memories)
    if usual.get("kind") not in kinds:
        usual = {"kind": kinds[0]}
    first, *others = _with_each(given, [usual, *_variants(request, given, kinds)])
    choices = []
    for choice in _rehearsed(request, first, memories):
        if request.floor.hardware.runs_ttnn and not choice.broken_rules:
            return choice
        choices.append(choice)
    if not choices and len(kinds) == 1:
        return Choice(first)  # so that the user hears what is wrong with the program they named
    if request.floor.hardware.runs_ttnn and choices and not others:
        # A rule that no blocking mends is no reason to leave the usual blocking.
        return min(choices, key=lambda choice: choice.broken_rules)
    more = (choice for keys in others for choice in _rehearsed(request, keys, memories))
    return _best(chain(choices, more)) or Choice(first)


def _possible_kinds(
    request: MatmulRequest, given: ProgramKeys, memories: Memories
) -> list[ProgramKind]:
    """Returns the kinds that have all the given keys. Only sharded weights pick `dram_sharded`."""
    if given.kind:
        return [given.kind]
    kinds = [kind for kind in FIELDS if given.model_fields_set <= FIELDS[kind]] or list(FIELDS)
    if "dram_sharded" in kinds and (len(kinds) == 1 or DramSharded(request, given).suits(memories)):
        return ["dram_sharded"]
    # In TT-NN `minimal` is an op of its own, which `matmul` never turns to.
    never = {"dram_sharded", "minimal"} if request.floor.hardware.runs_ttnn else {"dram_sharded"}
    return [kind for kind in kinds if kind not in never]


def _variants(
    request: MatmulRequest, given: ProgramKeys, kinds: list[ProgramKind]
) -> Iterator[Settings]:
    """Yields other ways to share out the work, unless the given keys have done that."""
    for kind in kinds:
        is_shared_out = given.per_core_m or given.per_core_n
        variants = [{}] if is_shared_out else PROGRAMS[kind].variants(request)
        yield from ({"kind": kind} | keys for keys in variants)


def _with_each(given: ProgramKeys, variants: list[Settings]) -> list[ProgramKeys]:
    """Returns the given keys filled from each variant, without any repeats."""
    own = {key: getattr(given, key) for key in given.model_fields_set}
    filled = (ProgramKeys.parse(variant).model_copy(update=own) for variant in variants)
    return list(dict.fromkeys(filled))


def _rehearsed(request: MatmulRequest, keys: ProgramKeys, memories: Memories) -> Iterator[Choice]:
    """Yields a choice for each blocking that some keys leave open, or none if they cannot run."""
    with suppress(InputError):
        rehearsal = memories.rehearse(keys.program(request).layouts(memories))
        program = rehearsal.result.program(request)
        for plan in program.plans(rehearsal.tensors, rehearsal.l1_room_bytes):
            yield Choice(keys, plan, rehearsal.reshards)


def _best(choices: Iterable[Choice]) -> Choice | None:
    """Returns the choice that breaks fewest rules, then moves fewest operands, then is quickest."""
    best, least = None, (math.inf, math.inf, math.inf)
    for choice in choices:
        assert choice.plan
        faults = choice.broken_rules, choice.reshards
        if (*faults, product_cycles(choice.plan.split)) >= least:  # which is quicker to tell
            continue
        if (*faults, choice.plan.estimated_cycles) < least:
            best, least = choice, (*faults, _WORTH_A_CHANGE * choice.plan.estimated_cycles)
    return best
