# The dense layers' own backward pass is not modelled: a random gradient stands for its result.
extends: dlrm_mlperf
description: MLPerf DLRM-DCNv2 forward, and then an Adagrad step on the rows that it looked up
tensors:
  lookup_grad: {shape: [batch, 26*width], dtype: f32, fill: {kind: normal, std: 0.01}}
ops:
  update:
    op: embedding_update
    lookup: lookup
    grad: lookup_grad
    optimizer: {kind: adagrad, learning_rate: 0.004}
    after: click
