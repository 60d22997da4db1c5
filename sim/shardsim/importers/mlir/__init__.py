"""Imports MLIR text.

`module` runs these steps in order.

1. `pasting` cleans the text, `syntax` makes a tree of brackets, and `operations` finds the ops in
   it. `types` and `literals` read their types and numbers.
2. `walk` hands each op to `linalg`, `ttnn_dialect`, `constants` or `sizes`, which keep the values
   in a `scope`. `effects` follows the `origins` of constants through the ops that read them.
3. `vectors` turns vectors into matrices, `names` warns of undefined names, and `inputs` gives the
   constants their values.
"""
