"""The first pass, which makes a node of every op in every round of every repeat.

The output of an op that works in place is another name for the tensor that it changed. From here
on, each operand goes by the tensor's first name.
"""

from collections.abc import Mapping

from shardsim.hardware.floorplan import FloorPlan
from shardsim.ops.context import Context
from shardsim.planning.graph import Graph, Node
from shardsim.workload.inputs import Input
from shardsim.workload.loading import Workload


def expand(workload: Workload, inputs: Mapping[str, Input]) -> Graph[Node]:
    floor = FloorPlan.of(workload.hardware)
    nodes = []
    aliases: dict[str, str] = {}
    overwritten: set[str] = set()
    for name, op in workload.ops.items():
        names = {port: aliases.get(operand, operand) for port, operand in op.ports().items()}
        untouched = {
            port: inputs[operand]
            for port, operand in names.items()
            if operand in inputs and operand not in overwritten
        }
        context = Context(floor, workload.seed, name, names, inputs=untouched)
        outputs, repeat = op.outputs(name), workload.repeats.get(name)
        nodes.append(Node(name=name, op=op, repeat=repeat, context=context, outputs=outputs))
        for output, operand in op.overwrites().items():
            aliases[outputs[output]] = names[operand]
            overwritten.add(names[operand])
    return Graph(workload, floor, inputs, nodes, aliases)
