"""The pass that gives every op a plan, from how its tensors lie and from the chip."""

from shardsim.ops.plan import Plan
from shardsim.ops.reshape import ViewPlan
from shardsim.planning.graph import Graph, Node, Task, TaskGraph


def lower(graph: Graph[Node]) -> TaskGraph:
    tasks = []
    for node in graph.nodes:
        with graph.blaming(node):
            plan = _plan(node)
            tasks.append(Task(**vars(node), plan=plan, summary=plan.summarize()))
    return Graph(
        graph.workload, graph.floor, graph.inputs, tasks, graph.aliases, graph.placed_inputs
    )


def _plan(node: Node) -> Plan:
    arrangements = {port: tensor.arrangement for port, tensor in node.tensors.items()}
    if node.is_view:
        return ViewPlan(node.context.floor, arrangements)
    return (node.settled or node.op).lower(node.context, arrangements, node.l1_room_bytes)
