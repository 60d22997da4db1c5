"""A first-order estimate of energy: counted events times the hardware file's coefficients."""

from shardsim.analysis.records import Traffic
from shardsim.hardware.spec import Hardware
from shardsim.ops.plan import Summary
from shardsim.results.fields import EnergyEstimate

_PJ_PER_UJ = 1e6


def op_energy(hardware: Hardware, summary: Summary, traffic: Traffic) -> EnergyEstimate:
    """Returns an op's energy without static power, which overlapping ops would count twice."""
    cost, dram_bytes = hardware.energy, traffic.dram_bytes
    picojoules = {
        "compute_uj": summary.flops / 2 * summary.passes * cost.mac_pj,
        "sram_uj": traffic.noc_bytes * cost.sram_byte_pj,
        "noc_uj": traffic.noc_flit_hops * hardware.noc.flit_bytes * cost.noc_byte_hop_pj,
        "dram_uj": dram_bytes * cost.dram_byte_pj + traffic.activates * cost.dram_activate_pj,
        "chip_link_uj": traffic.chip_link_bytes * cost.chip_link_byte_pj,
        "static_uj": 0,
    }
    return _totalled({part: float(pj) / _PJ_PER_UJ for part, pj in picojoules.items()})


def run_energy(hardware: Hardware, ops: list[EnergyEstimate], time_ns: float) -> EnergyEstimate:
    parts = {p: sum(op[p] for op in ops) for p in EnergyEstimate.model_fields if p != "total_uj"}
    parts["static_uj"] = hardware.chips * hardware.energy.static_watts * time_ns / 1000
    return _totalled(parts)


def _totalled(parts: dict[str, float]) -> EnergyEstimate:
    return EnergyEstimate(total_uj=sum(parts.values()), **parts)
