"""One measurement, and the workload that stands for it."""

import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path

import shardsim

PRESETS = {"wormhole": "wormhole_n150", "blackhole": "blackhole_p150"}

_ALWAYS_FITTED = {"embedding", "tpu_gather"}  # too few cases to keep any back
_HANDSHAKE_SHAPE = "blackhole 1x32x11008x2048"  # the only one whose time the handshake sets
_PARTLY_FITTED = {"dram_sharded", "multicast", "multicast_unrecorded", "dram_streams", "traces"}
_PARTLY_FITTED |= {"noc_unicast", "noc_multicast", "reuse_minimal", "tpu_matmul"}


@dataclass(frozen=True)
class Case:
    id: str
    family: str
    measured: float | None = None
    chip: str = ""  # whose constants it depends on
    shape: str = ""  # cases of one shape are all fitted to, or all kept back
    workload: dict | None = None
    figure: Callable[[shardsim.Result], float] = attrgetter("cycles")
    skipped: str = ""
    rivals: str = ""  # shared by cases that differ only in their configuration
    label: str = ""

    @property
    def is_fitted(self) -> bool:
        """Two shapes in three, by a hash that takes no notice of how well they fit."""
        if self.family in _ALWAYS_FITTED or self.shape == _HANDSHAKE_SHAPE:
            return True
        return self.family in _PARTLY_FITTED and zlib.crc32(self.shape.encode()) % 3 > 0


def predict(
    case: Case, overrides: dict | None = None, file: Path | None = None
) -> tuple[float | None, str]:
    """The simulated figure, or the reason that there is none.

    A hardware `file` stands in for the chip's main preset.
    """
    if case.workload is None:
        return None, case.skipped
    hardware = case.workload["hardware"]
    hardware = {"extends": hardware} if isinstance(hardware, str) else hardware
    if file and hardware.get("extends") == PRESETS.get(case.chip, case.chip):
        hardware = hardware | {"extends": str(file)}
    try:
        result = shardsim.simulate(case.workload, hardware, overrides=overrides, timing_only=True)
    except shardsim.InputError as error:
        return None, f"refused: {error.problem}"
    return case.figure(result), ""


def predict_all(cases: list[Case], overrides: dict | None = None, file: Path | None = None) -> list:
    """On every core."""
    shardsim.simulate("csr_lookup", timing_only=True)  # compiles once, before the workers start
    with ProcessPoolExecutor() as pool:
        return list(pool.map(partial(predict, overrides=overrides, file=file), cases))


def number(text: str | None) -> float | None:
    return float(text) if text and text.strip() else None


def integer(text: str | None) -> int | None:
    value = number(text)
    return None if value is None else int(value)


def transfer(hardware: str | dict, scripts: list[dict]) -> dict:
    return {"hardware": hardware, "ops": {"op": {"op": "transfer", "scripts": scripts}}}


def op_time_ns(result: shardsim.Result) -> float:
    return result.ops["op"].time_ns
