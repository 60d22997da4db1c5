"""Holds the plan of a `transfer`: what each core does, and the kernel that does it."""

from dataclasses import dataclass
from functools import partial

from shardsim.ops.plan import Plan, Port, PortValues, Summary, Tensors
from shardsim.ops.transfer.scripts import Step
from shardsim.runtime.kernel import Kernel, Steps
from shardsim.runtime.launch import Launch
from shardsim.tensors.tensor import Requests
from shardsim.tensors.values import Values


@dataclass(frozen=True)
class Action:
    step: Step
    issue_cycles: float = 0
    pages: Requests | None = None
    receivers: tuple[int, ...] = ()


@dataclass(frozen=True)
class CoreScript:
    """Holds the actions that one script gives to one core."""

    core: int
    script: int
    network: int
    actions: list[Action]


@dataclass(frozen=True, eq=False)
class TransferPlan(Plan):
    core_scripts: tuple[CoreScript, ...]
    requests: int

    @property
    def has_equal_chips(self) -> bool:
        return True

    def summarize(self) -> Summary:
        cores = sorted({core_script.core for core_script in self.core_scripts})
        return Summary(tuple(cores), requests=self.requests)

    def kernels(self, launch: Launch, tensors: Tensors) -> None:
        cores = [core_script.core for core_script in self.core_scripts]
        for chip in launch.chips:
            for core_script in self.core_scripts:
                launch.work_planned += len(core_script.actions)
                launch.start(
                    chip,
                    core_script.core,
                    f"script[{core_script.script}]",
                    partial(_follow, core_script.actions, launch),
                    share=1 / cores.count(core_script.core),
                    network=core_script.network,
                    starts_up=False,
                )

    def compute(self, values: PortValues) -> dict[Port, Values]:
        return {}


def _follow(actions: list[Action], launch: Launch, kernel: Kernel) -> Steps:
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
