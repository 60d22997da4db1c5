"""`matmul`: MLIR's linalg.matmul, run by TT-NN's programs.

`problem` says what is multiplied and `numerics` in what formats. A program (`dram_sharded` or
`multicast`) makes a `work.Work`, which says which core does what; `kernels` times that and
`plan` computes it, with the arithmetic of `ieee` or `tensix`.
"""
