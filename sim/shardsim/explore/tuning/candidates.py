"""The settings that tuning tries for one op, as overrides. Planning refuses the illegal ones."""

from collections.abc import Iterator
from itertools import product
from typing import Any, get_args

from shardsim.config.integers import largest_divisor
from shardsim.explore.variants import Overrides
from shardsim.hardware.spec import FidelityName
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.ops.matmul.work import Brief
from shardsim.simulation.workload import Workload

_K_STEPS = (1, 2, 4, 8, 16, 32)  # each stands for the largest divisor of K up to it
_FEW_SHARDS = 8


def matmul_candidates(
    plan: MatmulPlan, workload: Workload, *, any_fidelity: bool
) -> list[Overrides]:
    brief, op = plan.brief, f"ops.{plan.name}"
    k_tiles, chosen = brief.problem.tiles("k"), plan.facts.chosen
    k_steps = sorted({largest_divisor(k_tiles, most) for most in _K_STEPS})
    activation = brief.program.model_dump(
        mode="json", include={"fused_activation"}, exclude_defaults=True
    )
    # Naming a program changes the default fidelity, so each candidate states one.
    fidelities = get_args(FidelityName) if any_fidelity else [chosen.get("fidelity")]
    numerics = [{f"{op}.fidelity": each} for each in fidelities] if "fidelity" in chosen else [{}]
    return [
        {f"{op}.program": program | {"in0_block_w": k_step} | activation} | fidelity | memories
        for (program, sharding), k_step, fidelity in product(_programs(brief), k_steps, numerics)
        for memories in _memories(plan, workload, sharding)
    ]


def _programs(brief: Brief) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each with the L1 sharding of lhs that it can use."""
    hardware, problem = brief.site.hardware, brief.problem
    for team in range(1, min(hardware.limits.workers_per_channel or 2, 3) + 1):
        few = {
            "layout": "width_sharded",
            "shards": largest_divisor(problem.tiles("k"), _FEW_SHARDS),
        }
        yield {"kind": "dram_sharded", "num_workers_per_dram_bank": team}, few
    columns, rows = hardware.dense_cores.grid
    for height, wide in product(sorted({rows, max(rows // 2, 1)}), (True, False)):
        layout = "width_sharded" if wide else "height_sharded"
        yield {"kind": "mcast_1d", "grid": [columns, height], "mcast_in0": wide}, {"layout": layout}
    for transposed in (False, True):
        across, down = map(problem.tiles, "mn" if transposed else "nm")
        even = largest_divisor(across, columns), largest_divisor(down, rows)
        for grid in dict.fromkeys([(columns, rows), even]):
            program = {"kind": "mcast_2d", "grid": list(grid), "transpose_mcast": transposed}
            yield program, {"layout": "block_sharded"}


def _memories(
    plan: MatmulPlan, workload: Workload, sharding: dict[str, Any]
) -> Iterator[Overrides]:
    """As given; as the program would have them; and that with lhs sharded in L1."""
    brief = plan.brief
    names = [name for name in (brief.lhs, brief.rhs, brief.bias) if name in workload.tensors]
    placed = [name for name in names if name and workload.tensors[name].memory.model_fields_set]
    freed: Overrides = {f"tensors.{name}.memory": None for name in placed}
    yield {}
    yield freed
    if brief.lhs in names:
        yield freed | {f"tensors.{brief.lhs}.memory": {"buffer": "l1"} | sharding}
