# Sources:
#   CLOUD  docs.cloud.google.com/compute/docs/tpus/tpu-machines
#   JAX    jax-ml/jax, docs/pallas/tpu/sparsecore.md and jax/_src/tpu_info.py
#   BOOK   jax-ml/scaling-book, tpus.md
# A TensorCore is one large dense core, and its VMEM is that core's L1.
description: Google TPU v5p, with 2 TensorCores and 4 SparseCores
notes:
  - >-
    A TPU's NoC, DRAM timings, SparseCore clock and software costs are unpublished, and are assumed
    here. Only the SparseCore gather rate is fitted to silicon, on v5p and 7x, and a matmul's start,
    on v6e.
clock_mhz: 1750                   # derived: CLOUD's 459 TFLOP/s over 8 MXUs of 128x128
arithmetic: ieee                  # assumed
dtypes: [f32, f16, bf16, i8, i16, i32, u8, u32]  # assumed
launch_ns: 500                    # assumed

dense_cores:
  grid: [2, 1]                    # published: JAX
  l1_bytes: 64 MiB                # published: JAX
  l1_reserved_bytes: 0            # assumed
  array: [128, 128]               # published: JAX
  macs_per_cycle: 65536           # derived: JAX's 4 MXUs
  passes: {i8: 0.5, u8: 0.5, f32: 3, i16: 4, i32: 8, u32: 8}  # assumed
  dest_tiles: 256                 # assumed
  unpack_bytes_per_cycle: 12288   # assumed: three 8x128 registers of f32
  pack_bytes_per_cycle: 4096      # assumed: one such register
  pack_add_bytes_per_cycle: 4096  # assumed
  tilize_cycles: 1                # assumed
  vector_lanes: 1024              # assumed: one such register
  activation_cycles:              # assumed: the reference chip's, for 32 times the lanes
    {relu6: 2, hardtanh: 2, hardsigmoid: 3, sigmoid: 8, tanh: 8, silu: 9, gelu: 12, selu: 9,
     softplus: 16, approximate: 3}
  matrix_start_cycles: 1650       # assumed: as fitted on v6e
  issue_cycles:                   # assumed: DMA engines, rather than a software loop
    {l1_read: 0.5, l1_write: 0.5, dram_read: 0.5, dram_write: 0.5, multicast: 0.5, matmul: 0.5,
     embedding: 8, stream: 0.5}

sparse_cores:
  count: 4                        # published: CLOUD
  subcores: 16                    # published: JAX
  lanes: 8                        # published: JAX
  scratchpad_bytes: 8 MiB         # derived: JAX's 512 KiB for each subcore
  window_rows: 128                # assumed: as JAX's example gather
  requests_in_flight: 8           # fitted: rows that one subcore's DMA has outstanding

dram:
  channels: 32                    # assumed: each stands for several HBM pseudo-channels
  channel_bytes: 3040 MiB         # derived: CLOUD's 95 GiB
  channel_gb_per_s: 86.4          # derived: CLOUD's 2765 GB/s
  alignment_bytes: 32             # published: JAX
  banks: 64                       # assumed
  queue_bytes: 16384              # assumed
  activate_gap_ns: 1              # assumed
  refresh_ns: 200                 # assumed
  read_gap_ns: 1                  # assumed
  write_gap_ns: 1                 # assumed

noc:
  topology: mesh                  # assumed
  networks: 2                     # assumed
  flit_bytes: 1024                # assumed: so that two TensorCores can take all that HBM gives
  header_flits: 0                 # assumed: headers have wires of their own
  packet_bytes: 8192              # assumed

interconnect:
  topology: torus_3d              # published: BOOK
  link_gb_per_s: 100              # derived: CLOUD's 1200 GB/s over 6 links, both ways
  latency_ns: 1000                # published: BOOK
  buffer_bytes: 512 KiB           # assumed
