"""Proposes other settings for a matmul: a few nearby for `explain`, a whole space for `tune`.

None of them places a tensor. Where a program needs lhs or the result elsewhere, it is moved by
`lhs_memory` or `result_memory`, so that the move is simulated too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import get_args

from shardsim.config.integers import divisors
from shardsim.hardware.arithmetic import arithmetic_of
from shardsim.hardware.spec import FidelityName
from shardsim.ops.base import Alternative
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.ops.matmul.programs.base import MatmulRequest, Settings
from shardsim.ops.matmul.programs.keys import BLOCKING_KEYS
from shardsim.ops.matmul.programs.registry import PROGRAMS, ProgramKeys

_FIDELITIES = get_args(FidelityName)
_INTERLEAVED: Settings = {"buffer": "l1", "layout": "interleaved"}
_UNMOVED: Settings = {"lhs_memory": None, "result_memory": None}


@dataclass(frozen=True)
class Alternatives:
    request: MatmulRequest
    plan: MatmulPlan
    stated: Settings  # the op's keys, as they were written

    def nearby(self) -> Iterator[Alternative]:
        """Yields other K steps, blocks, shards, fidelities and programs, one change at a time."""
        yield from self._k_steps()
        yield from self._blocks()
        program = self.plan.program
        if program["kind"] == "dram_sharded":
            for sharding in self._shardings({"kind": "dram_sharded"}):
                keys = {"lhs_memory": sharding, "program.in0_block_w": None} | self._kept
                yield Alternative(f"lhs moved to {sharding['shards']} shards", keys)
        if self._kept:
            for lower in _FIDELITIES[: _FIDELITIES.index(self.request.numerics.fidelity)][-2:]:
                yield Alternative(f"{lower} fidelity", {"fidelity": lower})
        for kind in PROGRAMS:
            if kind != program["kind"] and any(True for _ in PROGRAMS[kind].variants(self.request)):
                moves = self._moves_for_dram_sharded() if kind == "dram_sharded" else _UNMOVED
                keys = self._program({"kind": kind}) | moves
                yield Alternative(f"the {kind} program", keys, is_open=True)

    def every_setting(self, *, any_fidelity: bool) -> Iterator[Alternative]:
        """Yields each program's variants, with each place for lhs and for the output."""
        fidelities: list[Settings] = [{}]
        if any_fidelity and self._kept:
            fidelities = [{"fidelity": each} for each in _FIDELITIES]
        for kind, program in PROGRAMS.items():
            for variant, fidelity in product(program.variants(self.request), fidelities):
                keys = {"kind": kind} | variant
                for moves in self._moves(keys):
                    settings = self._program(keys) | moves | fidelity
                    yield Alternative(f"the {kind} program", settings, is_open=True)

    def _k_steps(self) -> Iterator[Alternative]:
        k_step, steps = self.plan.split.blocking.k_step, divisors(self.request.problem.tiles("k"))
        wider = [next((d for d in steps if d >= times * k_step), k_step) for times in (2, 4, 8)]
        narrower = max((d for d in steps if d < k_step), default=k_step)
        for step in sorted({*wider, narrower} - {k_step}):
            keys = self._settled | {"program.in0_block_w": step} | self._kept
            yield Alternative(f"K steps of {step} tiles", keys)

    def _blocks(self) -> Iterator[Alternative]:
        if "out_block_h" not in self.plan.program:
            return
        blocking = self.plan.split.blocking
        for side, block, share in zip("hw", blocking.block, blocking.per_core, strict=True):
            sides = divisors(share)
            smaller, larger = [d for d in sides if d < block], [d for d in sides if d > block]
            for size in (*smaller[-1:], *larger[:1]):
                keys = {f"program.out_block_{side}": size, f"program.out_subblock_{side}": None}
                label = f"blocks {size} tiles {'high' if side == 'h' else 'wide'}"
                yield Alternative(label, self._settled | keys | self._kept)

    def _moves(self, keys: Settings) -> Iterator[Settings]:
        """Yields the places for lhs and the output that are worth trying with a program's keys."""
        shardings = list(self._shardings(keys))
        results: list[Settings] = [{}, {"memory": "dram"}, {"memory": "l1"}]
        results += [{"memory": {"layout": each["layout"]}} for each in shardings[:1]]
        if keys["kind"] == "dram_sharded":  # which writes only shards
            results = [{}, results[-1], {"result_memory": results[-1]["memory"]}]
        else:  # a program that cannot use the given shards can work on interleaved copies
            shardings += [_INTERLEAVED] if self._is_sharded("lhs") else []
            results += [{"result_memory": _INTERLEAVED}] if self._is_sharded("output") else []
        for lhs, result in product([None, *shardings], results):
            yield _UNMOVED | {"lhs_memory": lhs} | result

    def _moves_for_dram_sharded(self) -> Settings:
        """Returns the moves of lhs into shards and of the result out of them, where needed."""
        shards = {"layout": "width_sharded"}
        lhs, out = (self.plan.tensors[port].layout.kind for port in ("lhs", "output"))
        return {
            "lhs_memory": self.stated.get("lhs_memory") if lhs == "width_sharded" else shards,
            "result_memory": self.stated.get("result_memory") if out == "width_sharded" else shards,
        }

    def _is_sharded(self, port: str) -> bool:
        return self.plan.tensors[port].layout.sharded

    def _shardings(self, keys: Settings) -> Iterator[Settings]:
        return ProgramKeys.parse(keys).program(self.request).shardings()

    def _program(self, keys: Settings) -> Settings:
        """Returns the op's keys for another program that computes what this one does."""
        if activation := self.stated.get("program", {}).get("fused_activation"):
            keys = keys | {"fused_activation": activation}
        flags = {}
        if self._kept and "minimal" in (keys["kind"], self.plan.program["kind"]):
            flags = {"fp32_acc": self.request.numerics.fp32_acc}  # whose default differs there
        return {"program": keys} | self._kept | flags

    @property
    def _settled(self) -> Settings:
        """Returns the keys that keep the work shared out as it is while the blocking changes."""
        written = self.stated.get("program", {})
        if "kind" in written:
            return {}
        shares = {key: v for key, v in self.plan.program.items() if key not in BLOCKING_KEYS}
        kept = ("kind", "mcast_in0", "transpose_mcast", "fuse_batch")
        return {f"program.{key}": shares[key] for key in kept if key in shares}

    @property
    def _kept(self) -> Settings:
        """Returns any fidelity in use as a key, since naming a program changes the default."""
        has_fidelity = arithmetic_of(self.request.floor.hardware).has_fidelity
        return {"fidelity": self.request.numerics.fidelity} if has_fidelity else {}
