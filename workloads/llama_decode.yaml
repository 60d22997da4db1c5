# One token for each of 32 users. Attention itself and the norms are left out: `attended` stands for
# attention's result. Tensors that give no `memory` go where their matmul wants them.
description: The matmuls of a Llama 3 8B layer in decode, DRAM-sharded, on Wormhole
hardware: wormhole_n150
params: {tokens: 32, hidden: 4096, kv: 1024, intermediate: 14336}
tensors:
  x: {shape: [tokens, hidden], dtype: bf16}
  attended: {shape: [tokens, hidden], dtype: bf16}
  w_qkv: {shape: [hidden, hidden + 2*kv], dtype: bfp8, fill: &weights {kind: normal, std: 0.02}}
  w_o: {shape: [hidden, hidden], dtype: bfp8, fill: *weights}
  w_gate: {shape: [hidden, intermediate], dtype: bfp4, fill: *weights}
  w_up: {shape: [hidden, intermediate], dtype: bfp4, fill: *weights}
  w_down: {shape: [intermediate, hidden], dtype: bfp8, fill: *weights}
ops:
  qkv: {op: matmul, lhs: x, rhs: w_qkv, fidelity: hifi2, program: {kind: dram_sharded}}
  o: {op: matmul, lhs: attended, rhs: w_o, fidelity: hifi2, program: {kind: dram_sharded}, after: qkv}
  gate: {op: matmul, lhs: o, rhs: w_gate, program: {kind: dram_sharded, fused_activation: silu}}
  up: {op: matmul, lhs: o, rhs: w_up, program: {kind: dram_sharded}}
  gated: {op: elementwise, fn: multiply, inputs: [gate, up], memory: {layout: width_sharded}}
  down: {op: matmul, lhs: gated, rhs: w_down, fidelity: hifi2, program: {kind: dram_sharded}}
