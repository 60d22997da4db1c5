"""Writes each planned matmul as a Python function that runs it in TT-NN."""

from collections import defaultdict

from shardsim.exporters.source import comment, lines_of, name_stem
from shardsim.exporters.ttnn_body import Body
from shardsim.exporters.ttnn_configs import DTYPES
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.planning.graph import Task, TaskGraph


def ttnn_calls(graph: TaskGraph) -> dict[str, str]:
    """Returns the source of each matmul by its name, or nothing if the chip does not run TT-NN.

    Matmuls that are alike share one source. No two different ones define the same name.
    """
    if not graph.workload.hardware.runs_ttnn:
        return {}
    inserted: dict[str | None, list[Task]] = defaultdict(list)
    for task in graph.nodes:
        inserted[task.serves].append(task)
    alike: dict[str, list[Task]] = defaultdict(list)
    for task in inserted[None]:
        if isinstance(task.plan, MatmulPlan):
            alike["\n".join(_definitions(task, inserted[task.name], stem=""))].append(task)
    calls: dict[str, str] = {}
    stems: set[str] = set()
    for tasks in alike.values():
        first = tasks[0]
        stems.add(stem := name_stem(first.name, stems))
        lines = [*comment(_heading(tasks)), *_definitions(first, inserted[first.name], stem)]
        calls |= {task.name: "\n".join(lines) + "\n" for task in tasks}
    return calls


def _heading(tasks: list[Task]) -> str:
    first, *others = tasks
    heading = f"{first.name!r} and {len(others)} like it" if others else repr(first.name)
    operands = ", ".join(f"{port} is {name!r}" for port, name in first.context.names.items())
    chips = first.context.hardware.chips
    return f"{heading}: {operands}" + (f"; on each of {chips} chips" if chips > 1 else "")


def _definitions(task: Task, inserted: list[Task], stem: str) -> list[str]:
    """Returns the keywords that make each input, and the function that takes those inputs."""
    types = [tensor.type for each in (task, *inserted) for tensor in each.tensors.values()]
    if lacking := sorted({type.dtype for type in types} - set(DTYPES)):
        return comment(f"There is no call, since TT-NN's matmul takes no {' or '.join(lacking)}.")
    if not all(type.size for type in types):
        return comment("There is no call, since TT-NN's matmul takes no empty tensor.")
    body, lines = Body(task, inserted), []
    for port, (_, keywords) in body.inputs.items():
        lines += lines_of(f"{stem}_{port} = ", keywords)
    shapes = ", ".join(f"{port} {list(each.type.shape)}" for port, (each, _) in body.inputs.items())
    return [*lines, "", f"def {stem}_call({', '.join(body.inputs)}):  # {shapes}", *body.lines]
