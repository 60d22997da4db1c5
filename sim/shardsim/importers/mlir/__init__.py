"""Imports MLIR text.

`syntax` makes a tree of brackets, `operations` finds the ops in it, and `types` reads their types.
`module` walks the functions, and hands each op to `linalg` or to `ttnn_dialect`, which keep track
of the values in a `scope`.
"""
