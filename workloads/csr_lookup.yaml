# The samples [5, 2, 5], [], [3] and [2, 7, 4, 3], as TensorFlow preprocesses them for two sparse
# cores. Real buffers usually come from a file: {file: batch.npz, key: row_pointers}.
description: A SparseCore lookup from hand-sized CSR buffers
hardware: {extends: reference, sparse_cores: {count: 2}}
tensors:
  # The end of each (source, owner) partition. Each starts on a multiple of 8.
  pointers: {values: [1, 9, 16, 16, 16, 16, 16, 16, 18, 27, 32, 32, 32, 32, 32, 32]}
  # One line for each partition. What lies past its end is never read.
  samples:
    values: [0, 0, 0, 0, 0, 0, 0, 0,
             0, 0, 0, 0, 0, 0, 0, 0,
             1, 1, 0, 0, 0, 0, 0, 0,
             0, 1, 1, 0, 0, 0, 0, 0]
  tokens:
    values: [1, 0, 0, 0, 0, 0, 0, 0,
             2, 0, 0, 0, 0, 0, 0, 0,
             1, 2, 0, 0, 0, 0, 0, 0,
             1, 1, 3, 0, 0, 0, 0, 0]
  gains:
    dtype: f32
    values: [1, 0, 0, 0, 0, 0, 0, 0,
             2, 0, 0, 0, 0, 0, 0, 0,
             1, 1, 0, 0, 0, 0, 0, 0,
             1, 1, 1, 0, 0, 0, 0, 0]
  # Core 0 holds the even ids' rows, and core 1 the odd ones'.
  table: {shape: [16, 128], dtype: f32}
ops:
  lookup:
    op: sparse_dense_matmul_csr
    row_pointers: pointers
    sorted_sample_ids: samples
    sorted_token_ids: tokens
    sorted_gains: gains
    embedding_table: table
    input_size: 4
    table_name: items
