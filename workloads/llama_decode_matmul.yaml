# One token for each of 32 users, through the gate projection of Llama 3 8B's feed-forward layer.
# Try: --set ops.up.program.in0_block_w=1, --set ops.up.fidelity=lofi, --hw blackhole_p150
description: One DRAM-sharded matmul from Llama 3 8B decode, on Wormhole
hardware: wormhole_n150
params: {hidden: 4096, intermediate: 14336}
tensors:
  x: {shape: [32, hidden], dtype: bf16, memory: {buffer: l1, layout: width_sharded, shards: 32}}
  w:
    shape: [hidden, intermediate]
    dtype: bfp8
    fill: {kind: normal, std: 0.02}
    memory: {buffer: dram, layout: width_sharded}
ops:
  up:
    op: matmul
    lhs: x
    rhs: w
    fidelity: hifi2
    program: {kind: dram_sharded, in0_block_w: 4, per_core_m: 1, per_core_n: 14, fused_activation: silu}
