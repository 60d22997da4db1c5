# Multiplies the node features of each graph in a batch. With Zipf sizes one graph is huge, and one
# subcore works on it alone. Try: --set params.skew=0, or --set ops.pooled.engine=dense
description: Product pooling over a batch of graphs, with segment_prod
params: {nodes: 50000, graphs: 2000, features: 64, skew: 0.8}
tensors:
  node_features: {shape: [nodes, features], dtype: f32, fill: {low: 0.99, high: 1.01}}
  graph_of_node: {shape: [nodes], fill: {kind: zipf, exponent: skew, sorted: true}}
ops:
  pooled: {op: segment_prod, input: node_features, segment_ids: graph_of_node, num_segments: graphs}
