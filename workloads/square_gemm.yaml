# No program is given, so one is chosen as TT-NN would. Try: --set ops.c.fidelity=lofi
description: A large square GEMM on Blackhole
hardware: blackhole_p150
params: {size: 4096}
tensors:
  a: {shape: [size, size], dtype: bf16}
  b: {shape: [size, size], dtype: bf16}
ops:
  c: {op: matmul, lhs: a, rhs: b}
