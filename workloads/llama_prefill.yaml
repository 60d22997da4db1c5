# The layer of llama_decode, on a whole prompt. Try: --set params.tokens=2048 --timing-only
extends: llama_decode
description: The matmuls of a Llama 3 8B layer in prefill, by 2D multicast, on Wormhole
params: {tokens: 512}
ops:
  qkv: {program: &blocks {kind: mcast_2d, in0_block_w: 8}}
  o: {program: *blocks}
  gate: {program: *blocks}
  up: {program: *blocks}
  gated: {memory: {layout: interleaved}}
  down: {program: *blocks}
