# Sources, and whatever is not given here, are those of tpu_v5p.
extends: tpu_v5p
description: Google TPU v6e, with 1 TensorCore and 2 SparseCores
clock_mhz: 1750                   # assumed: as v5p

dense_cores:
  grid: [1, 1]                    # published: JAX
  l1_bytes: 128 MiB               # published: JAX
  array: [256, 256]               # published: JAX
  macs_per_cycle: 262144          # derived: CLOUD's 918 TFLOP/s at that clock
  dest_tiles: 1024                # assumed
  matrix_start_cycles: 1650       # fitted: loading the program, while the first operands arrive

sparse_cores:
  count: 2                        # published: CLOUD
  scratchpad_bytes: 4 MiB         # derived: JAX's 256 KiB for each subcore
  requests_in_flight: 8           # assumed: as v5p

dram:
  channels: 16                    # assumed
  channel_bytes: 2 GiB            # derived: CLOUD's 32 GiB
  channel_gb_per_s: 102.4         # derived: CLOUD's 1638 GB/s

interconnect:
  topology: torus_2d              # published: CLOUD
