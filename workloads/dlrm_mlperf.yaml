# Sizes are from mlcommons/training, recommendation_v2/torchrec_dlrm/README.MD, whose batch is 65,536.
# The ids are synthetic and the weights random, and the MLPs' biases are left out. The 104.5 GB of
# tables are never built on the host.
description: MLPerf DLRM-DCNv2 forward, at its true table sizes, on 8 TPU v5p chips
hardware: {extends: tpu_v5p, chips: 8}
params: {batch: 16384, width: 128, skew: 1.05, joined: 27*width, rank: 512}
tensors:
  t0: {shape: [40_000_000, width], fill: &rows {low: -0.05, high: 0.05}}
  t1: {shape: [39_060, width], fill: *rows}
  t2: {shape: [17_295, width], fill: *rows}
  t3: {shape: [7_424, width], fill: *rows}
  t4: {shape: [20_265, width], fill: *rows}
  t5: {shape: [3, width], fill: *rows}
  t6: {shape: [7_122, width], fill: *rows}
  t7: {shape: [1_543, width], fill: *rows}
  t8: {shape: [63, width], fill: *rows}
  t9: {shape: [40_000_000, width], fill: *rows}
  t10: {shape: [3_067_956, width], fill: *rows}
  t11: {shape: [405_282, width], fill: *rows}
  t12: {shape: [10, width], fill: *rows}
  t13: {shape: [2_209, width], fill: *rows}
  t14: {shape: [11_938, width], fill: *rows}
  t15: {shape: [155, width], fill: *rows}
  t16: {shape: [4, width], fill: *rows}
  t17: {shape: [976, width], fill: *rows}
  t18: {shape: [14, width], fill: *rows}
  t19: {shape: [40_000_000, width], fill: *rows}
  t20: {shape: [40_000_000, width], fill: *rows}
  t21: {shape: [40_000_000, width], fill: *rows}
  t22: {shape: [590_152, width], fill: *rows}
  t23: {shape: [12_973, width], fill: *rows}
  t24: {shape: [108, width], fill: *rows}
  t25: {shape: [36, width], fill: *rows}
  ids0: {shape: [batch, 3], fill: &popular {kind: zipf, exponent: skew}}
  ids1: {shape: [batch, 2], fill: *popular}
  ids2: {shape: [batch, 1], fill: *popular}
  ids3: {shape: [batch, 2], fill: *popular}
  ids4: {shape: [batch, 6], fill: *popular}
  ids5: {shape: [batch, 1], fill: *popular}
  ids6: {shape: [batch, 1], fill: *popular}
  ids7: {shape: [batch, 1], fill: *popular}
  ids8: {shape: [batch, 1], fill: *popular}
  ids9: {shape: [batch, 7], fill: *popular}
  ids10: {shape: [batch, 3], fill: *popular}
  ids11: {shape: [batch, 8], fill: *popular}
  ids12: {shape: [batch, 1], fill: *popular}
  ids13: {shape: [batch, 6], fill: *popular}
  ids14: {shape: [batch, 9], fill: *popular}
  ids15: {shape: [batch, 5], fill: *popular}
  ids16: {shape: [batch, 1], fill: *popular}
  ids17: {shape: [batch, 1], fill: *popular}
  ids18: {shape: [batch, 1], fill: *popular}
  ids19: {shape: [batch, 12], fill: *popular}
  ids20: {shape: [batch, 100], fill: *popular}
  ids21: {shape: [batch, 27], fill: *popular}
  ids22: {shape: [batch, 10], fill: *popular}
  ids23: {shape: [batch, 3], fill: *popular}
  ids24: {shape: [batch, 1], fill: *popular}
  ids25: {shape: [batch, 1], fill: *popular}
  dense: {shape: [batch, 13], dtype: bf16}
  w_bottom0: {shape: [13, 512], dtype: bf16, fill: &weights {kind: normal, std: 0.03}}
  w_bottom1: {shape: [512, 256], dtype: bf16, fill: *weights}
  w_bottom2: {shape: [256, width], dtype: bf16, fill: *weights}
  v0: {shape: [joined, rank], dtype: bf16, fill: *weights}
  u0: {shape: [rank, joined], dtype: bf16, fill: *weights}
  v1: {shape: [joined, rank], dtype: bf16, fill: *weights}
  u1: {shape: [rank, joined], dtype: bf16, fill: *weights}
  v2: {shape: [joined, rank], dtype: bf16, fill: *weights}
  u2: {shape: [rank, joined], dtype: bf16, fill: *weights}
  w_top0: {shape: [joined, 1024], dtype: bf16, fill: *weights}
  w_top1: {shape: [1024, 1024], dtype: bf16, fill: *weights}
  w_top2: {shape: [1024, 512], dtype: bf16, fill: *weights}
  w_top3: {shape: [512, 256], dtype: bf16, fill: *weights}
  w_top4: {shape: [256, 1], dtype: bf16, fill: *weights}
ops:
  lookup:
    op: embedding_bag
    features:
      f0: {table: t0, ids: ids0}
      f1: {table: t1, ids: ids1}
      f2: {table: t2, ids: ids2}
      f3: {table: t3, ids: ids3}
      f4: {table: t4, ids: ids4}
      f5: {table: t5, ids: ids5}
      f6: {table: t6, ids: ids6}
      f7: {table: t7, ids: ids7}
      f8: {table: t8, ids: ids8}
      f9: {table: t9, ids: ids9}
      f10: {table: t10, ids: ids10}
      f11: {table: t11, ids: ids11}
      f12: {table: t12, ids: ids12}
      f13: {table: t13, ids: ids13}
      f14: {table: t14, ids: ids14}
      f15: {table: t15, ids: ids15}
      f16: {table: t16, ids: ids16}
      f17: {table: t17, ids: ids17}
      f18: {table: t18, ids: ids18}
      f19: {table: t19, ids: ids19}
      f20: {table: t20, ids: ids20}
      f21: {table: t21, ids: ids21}
      f22: {table: t22, ids: ids22}
      f23: {table: t23, ids: ids23}
      f24: {table: t24, ids: ids24}
      f25: {table: t25, ids: ids25}
  bottom0: {op: matmul, lhs: dense, rhs: w_bottom0, program: &relu {fused_activation: relu}}
  bottom1: {op: matmul, lhs: bottom0, rhs: w_bottom1, program: *relu}
  bottom2: {op: matmul, lhs: bottom1, rhs: w_bottom2, program: *relu}
  x0:
    op: concat
    axis: 1
    dtype: bf16
    inputs: [bottom2,
             lookup.f0, lookup.f1, lookup.f2, lookup.f3, lookup.f4, lookup.f5, lookup.f6,
             lookup.f7, lookup.f8, lookup.f9, lookup.f10, lookup.f11, lookup.f12, lookup.f13,
             lookup.f14, lookup.f15, lookup.f16, lookup.f17, lookup.f18, lookup.f19, lookup.f20,
             lookup.f21, lookup.f22, lookup.f23, lookup.f24, lookup.f25]
  # Three low-rank cross layers: x' = x0 * (x V U) + x
  low0: {op: matmul, lhs: x0, rhs: v0}
  high0: {op: matmul, lhs: low0, rhs: u0}
  cross0: {op: elementwise, fn: multiply, inputs: [x0, high0]}
  x1: {op: elementwise, fn: add, inputs: [cross0, x0]}
  low1: {op: matmul, lhs: x1, rhs: v1}
  high1: {op: matmul, lhs: low1, rhs: u1}
  cross1: {op: elementwise, fn: multiply, inputs: [x0, high1]}
  x2: {op: elementwise, fn: add, inputs: [cross1, x1]}
  low2: {op: matmul, lhs: x2, rhs: v2}
  high2: {op: matmul, lhs: low2, rhs: u2}
  cross2: {op: elementwise, fn: multiply, inputs: [x0, high2]}
  x3: {op: elementwise, fn: add, inputs: [cross2, x2]}
  top0: {op: matmul, lhs: x3, rhs: w_top0, program: *relu}
  top1: {op: matmul, lhs: top0, rhs: w_top1, program: *relu}
  top2: {op: matmul, lhs: top1, rhs: w_top2, program: *relu}
  top3: {op: matmul, lhs: top2, rhs: w_top3, program: *relu}
  click: {op: matmul, lhs: top3, rhs: w_top4, program: {fused_activation: sigmoid}}
