"""What each core does, and the kernel that does it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from shardsim.ops.base import Expected, Facts, Plan, Tensors
from shardsim.ops.transfer.scripts import Step
from shardsim.tensors.tensor import Requests
from shardsim.tensors.values import Values

if TYPE_CHECKING:
    from shardsim.hardware.kernel import Kernel, Steps
    from shardsim.hardware.launch import Launch


@dataclass(frozen=True)
class Action:
    step: Step
    issue_cycles: float = 0
    pages: Requests | None = None
    receivers: tuple[int, ...] = ()


@dataclass(frozen=True)
class Issuer:
    core: int
    script: int
    network: int
    actions: list[Action]


@dataclass(frozen=True)
class TransferPlan(Plan):
    issuers: tuple[Issuer, ...]
    requests: int

    @property
    def facts(self) -> Facts:
        return Facts(
            tuple(sorted({issuer.core for issuer in self.issuers})), requests=self.requests
        )

    def kernels(self, launch: "Launch") -> None:
        cores = [issuer.core for issuer in self.issuers]
        for chip in launch.chips:
            for issuer in self.issuers:
                launch.work_planned += len(issuer.actions)
                launch.start(
                    chip,
                    issuer.core,
                    f"script[{issuer.script}]",
                    partial(_follow, issuer.actions, launch),
                    share=1 / cores.count(issuer.core),
                    network=issuer.network,
                    starts_up=False,
                )

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        return {}

    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        return iter(())


def _follow(actions: list[Action], launch: "Launch", kernel: "Kernel") -> "Steps":
    """Returns once every step is taken and every transfer has finished."""
    unfinished = False
    for action in actions:
        step, kernel.issue_cycles = action.step, action.issue_cycles
        if access := step.read or step.write:
            assert action.pages is not None
            yield kernel.issue(action.pages, write=bool(step.write), in_flight=access.in_flight)
        elif cast := step.multicast:
            issued = kernel.multicast(
                [cast.bytes] * cast.count, action.receivers, linked=cast.linked
            )
            yield kernel.wait(issued, "multicast")
        elif step.barrier:
            yield from kernel.barrier()
        else:
            yield kernel.work(step.delay or 0, "overhead")
        if step.delay is None:
            unfinished = not step.barrier
        launch.work_done += 1
    if unfinished:
        yield from kernel.barrier()
