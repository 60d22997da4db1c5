# The backward pass zeroes the whole gradient, then rewrites a row of tiles for each token.
# Try: --set ops.weight_grad.accumulate=f32, or --hw reference for sparse cores
description: A token embedding, forward and backward, on Wormhole's dense cores
hardware: wormhole_n150
params: {batch: 2, length: 256, vocabulary: 32000, hidden: 1024}
tensors:
  tokens: {shape: [batch, length], dtype: u32, fill: {kind: zipf, exponent: 1.1}}
  weight: {shape: [vocabulary, hidden], dtype: bf16}
  upstream: {shape: [batch, length, hidden], dtype: bf16}
ops:
  embedded: {op: embedding, input: tokens, weight: weight, memory: {pages: tiles}}
  weight_grad: {op: embedding_backward, input: tokens, weight: weight, in_grad: upstream}
