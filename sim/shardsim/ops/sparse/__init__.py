"""This package holds the ops that run on sparse cores.

`entries` is the work: which sample needs which row. It comes from `csr_buffers` or, starting from
raw ids, from `preprocess`. `stack` says where rows and samples lie. Forward, `schedule` cuts the
work to fit the `scratchpad`, `lookup_kernels` times it and `lookup` computes it. Backward,
`scatter` and `scatter_kernels` do the same.
"""
