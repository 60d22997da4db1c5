"""The pass that gives every tensor a shape and a dtype."""

from dataclasses import replace

from shardsim.ops.base import port_of
from shardsim.ops.context import Context
from shardsim.planning.graph import Graph, Node


def infer(graph: Graph[Node]) -> Graph[Node]:
    types = {tensor.name: tensor.type for tensor in graph.placed_inputs}
    contexts: dict[str, Context] = {}
    nodes = []
    for node in graph.nodes:
        operands = {
            port: graph.inputs[name].type if name in graph.inputs else types[name]
            for port, name in node.context.names.items()
        }
        earlier = {port_of(key): contexts[name] for key, name in node.op.earlier_ops().items()}
        context = replace(node.context, types=operands, earlier=earlier)
        with graph.blaming(node):
            made = node.op.infer(context)
        made |= {output: operands[port] for output, port in node.op.overwrites().items()}
        context = contexts[node.name] = replace(context, types=operands | made)
        outputs = {**node.outputs, **node.op.buffers(context)}
        types |= {name: made[port] for port, name in outputs.items()}
        nodes.append(replace(node, context=context, outputs=outputs))
    return replace(graph, nodes=nodes)
