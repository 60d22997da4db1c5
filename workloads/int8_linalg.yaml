# linalg.matmul in its memref form: acc += a x b^T, with the bytes read as unsigned.
description: An int8 linalg.matmul that accumulates into i32, with odd sizes and a transpose
params: {m: 500, k: 1000, n: 300}
tensors:
  a: {shape: [m, k], dtype: i8, fill: &bytes {low: -128, high: 128}}
  b: {shape: [n, k], dtype: i8, fill: *bytes}
  acc: {shape: [m, n], dtype: i32}
ops:
  result:
    op: matmul
    lhs: a
    rhs: b
    init: acc
    in_place: true
    indexing_maps: mk,nk->mn
    cast: cast_unsigned
