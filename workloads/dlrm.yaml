# The sparse cores look up and pool while the dense cores run the bottom MLP.
# Try: --set params.skew=0, --set hardware.sparse_cores.count=8, --hw tpu_v5p
description: A DLRM on one chip, whose lookups overlap its bottom MLP
params: {batch: 2048, width: 64, skew: 1.05}
tensors:
  users: {shape: [10_000_000, width], dtype: f32}
  items: {shape: [2_000_000, width], dtype: f32}
  tags: {shape: [50_000, width], dtype: f32}
  user_ids: {shape: [batch, 1], fill: &popular {kind: zipf, exponent: skew}}
  item_ids: {shape: [batch, 1], fill: *popular}
  history_ids: {shape: [batch, 40], fill: *popular}
  tag_ids: {shape: [batch, 8], fill: *popular}
  dense: {shape: [batch, 13], dtype: bf16}
  w0: {shape: [13, 512], dtype: bf16, fill: &weights {kind: normal, std: 0.05}}
  w1: {shape: [512, width], dtype: bf16, fill: *weights}
  w2: {shape: [5*width, 256], dtype: bf16, fill: *weights}
  w3: {shape: [256, 1], dtype: bf16, fill: *weights}
ops:
  lookup:
    op: embedding_bag
    combiner: mean
    features:
      user: {table: users, ids: user_ids}
      item: {table: items, ids: item_ids}
      history: {table: items, ids: history_ids}
      tags: {table: tags, ids: tag_ids}
  bottom0: {op: matmul, lhs: dense, rhs: w0, program: {fused_activation: relu}}
  bottom1: {op: matmul, lhs: bottom0, rhs: w1, program: {fused_activation: relu}}
  joined:
    op: concat
    inputs: [bottom1, lookup.user, lookup.item, lookup.history, lookup.tags]
    axis: 1
    dtype: bf16
  top: {op: matmul, lhs: joined, rhs: w2, program: {fused_activation: relu}}
  click: {op: matmul, lhs: top, rhs: w3, program: {fused_activation: sigmoid}}
