"""Ops on sparse cores.

`entries` is the work: which sample needs which row. `stack` says where rows and samples lie.
`schedule` cuts the work to fit the scratchpad, `kernels` times it, and `lookup` computes it.
"""
