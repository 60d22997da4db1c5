# One block stands for all the layers. Each round has its own weights, and takes as `x` what the
# round before it made. `--set ops.layers.up.KEY=...` changes every round, and
# `--set ops.layers.3.up.KEY=...` only one.
description: 32 residual MLP layers in decode, written as one repeated block, on Wormhole
hardware: wormhole_n150
params: {layers: 32, tokens: 32, hidden: 1024, intermediate: 4096}
tensors:
  x: {shape: [tokens, hidden], dtype: bf16}
ops:
  layers:
    op: repeat
    times: layers
    carry: {x: residual}
    tensors:
      w_up: {shape: [hidden, intermediate], dtype: bfp8, fill: &weights {kind: normal, std: 0.01}}
      w_down: {shape: [intermediate, hidden], dtype: bfp8, fill: *weights}
    ops:
      up: {op: matmul, lhs: x, rhs: w_up, program: {fused_activation: gelu}}
      down: {op: matmul, lhs: up, rhs: w_down}
      residual: {op: elementwise, fn: add, inputs: [x, down]}
