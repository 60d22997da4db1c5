"""The pass that gives every tensor a shape and a dtype, and adds the sequels of ops."""

from collections import deque
from dataclasses import replace

from shardsim.ops.base import port_of
from shardsim.ops.context import Context
from shardsim.ops.plan import OUTPUT
from shardsim.planning.graph import Graph, Node


def infer(graph: Graph[Node]) -> Graph[Node]:
    types = {tensor.name: tensor.type for tensor in graph.placed_inputs}
    contexts: dict[str, Context] = {}
    waiting, nodes = deque(graph.nodes), []
    while waiting:
        node = waiting.popleft()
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
        node, *sequels = _with_sequels(graph, replace(node, context=context, outputs=outputs))
        types |= {name: made[port] for port, name in node.outputs.items()}
        nodes.append(node)
        waiting.extendleft(reversed(sequels))
    return replace(graph, nodes=nodes)


def _with_sequels(graph: Graph[Node], node: Node) -> list[Node]:
    """Returns a node and then its sequels, of which the last writes the output under its name."""
    chain, context = [node], node.context
    for label, op in node.op.sequels(context):
        name = graph.unused_name(f"{node.name}.{label}")
        so_far = graph.unused_name(f"{name}.input")
        chain[-1] = replace(chain[-1], outputs={**chain[-1].outputs, OUTPUT: so_far})
        ports = op.ports()
        names = {own: {**context.names, OUTPUT: so_far}[port] for own, port in ports.items()}
        inputs = {own: context.inputs[p] for own, p in ports.items() if p in context.inputs}
        sequel = Node(
            name=name,
            op=op.with_operands(names),
            repeat=f"{node.repeat}.{label}" if node.repeat else None,
            context=Context(graph.floor, context.seed, name, names, inputs=inputs),
            outputs={OUTPUT: node.outputs[OUTPUT]},
            serves=node.name,
            is_sequel=True,
        )
        chain.append(sequel)
    return chain
