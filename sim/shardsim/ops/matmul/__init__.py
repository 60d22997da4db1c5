"""Defines `matmul`, which is MLIR's linalg.matmul, run by TT-NN's programs.

`problem` says what is multiplied and `numerics` in what formats. One of the `programs` makes a
`split.WorkSplit`, which says which core does what. `kernels` or `chain_kernels` times that, and
`plan` computes it with the arithmetic of `ieee` or `tensix`. `rules` and `estimate` judge a plan
without running it.
"""
