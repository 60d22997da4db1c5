hardware: chip.yaml
params: {batch: 8}
tensors:
  table: {shape: [100, 32], fill: {kind: constant, value: 1}}
  ids: {shape: [batch, 3], fill: {high: 100}}
  w: {shape: [32, 32], dtype: bf16, fill: {kind: constant, value: 2}}
ops:
  pooled: {op: embedding_bag, table: table, ids: ids}
  y: {op: matmul, lhs: pooled, rhs: w}
