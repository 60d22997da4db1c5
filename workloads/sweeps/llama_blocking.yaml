description: K steps and activation shards of a Llama projection, on Wormhole and Blackhole
workload: llama_decode_matmul
axes:
  hardware: [wormhole_n150, blackhole_p150]
  ops.up.program.in0_block_w: {from: 1, to: 16, times: 2}
  tensors.x.memory.shards: [8, 16, 32, 64]
