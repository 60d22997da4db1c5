"""CPU time, inside this process or of a whole new one."""

import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    work: str
    value: float
    least: float | None = None
    most: float | None = None
    detail: str = ""
    unit: str = "x"

    @property
    def is_met(self) -> bool:
        return (self.least or 0) <= self.value <= (self.most or float("inf"))

    def row(self) -> tuple[str, ...]:
        bounds = {"at least": self.least, "at most": self.most}
        target = [f"{words} {bound:g}{self.unit}" for words, bound in bounds.items() if bound]
        if not self.is_met:
            target.append("**missed**")
        digits = 0 if self.value >= 20 else 1
        return self.work, f"{self.value:,.{digits}f}{self.unit}", ", ".join(target), self.detail


@dataclass(frozen=True)
class Process:
    cpu_s: float
    output: str


def cpu_s(run: Callable[[], object], repeats: int = 5) -> float:
    """The least of several runs, since other work on the machine can only add to it."""

    def once() -> float:
        start_s = time.process_time()
        run()
        return time.process_time() - start_s

    return min(once() for _ in range(repeats))


def in_turns(*runs: Callable[[], object], turns: int) -> list[float]:
    """The least time of each run, taken in turns so that a slow spell of the host hits them all."""
    times_s = [[cpu_s(run, 1) for run in runs] for _ in range(turns)]
    return [min(of_run) for of_run in zip(*times_s, strict=True)]


def whole_process(*command: str) -> Process:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return Process(usage.ru_utime + usage.ru_stime, output)


def matmul(hardware: str, m: int, k: int, n: int, weights: str = "bf16", **keys) -> dict:
    tensors = {"a": {"shape": [m, k], "dtype": "bf16"}, "b": {"shape": [k, n], "dtype": weights}}
    op = {"op": "matmul", "lhs": "a", "rhs": "b"} | keys
    return {"hardware": hardware, "tensors": tensors, "ops": {"c": op}}
