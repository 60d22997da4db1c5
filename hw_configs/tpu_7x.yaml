# Sources, and whatever is not given here, are those of tpu_v5p. A chip is both of its two devices.
extends: tpu_v5p
description: Google TPU 7x, with 2 TensorCores and 4 SparseCores
clock_mhz: 2200                   # assumed

dense_cores:
  array: [256, 256]               # published: JAX
  macs_per_cycle: 262144          # derived: CLOUD's 2307 TFLOP/s at that clock
  dest_tiles: 1024                # assumed

sparse_cores:
  lanes: 16                       # published: JAX
  requests_in_flight: 24          # fitted: rows that one subcore's DMA has outstanding

dram:
  channels: 64                    # assumed
  channel_bytes: 3 GiB            # derived: CLOUD's 192 GiB
  channel_gb_per_s: 115.3         # derived: CLOUD's 7380 GB/s

noc:
  flit_bytes: 2048                # assumed: so that two TensorCores can take all that HBM gives
