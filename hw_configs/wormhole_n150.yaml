# Sources, all under github.com/tenstorrent:
#   ISA   tt-isa-documentation, WormholeB0/
#   SOC   tt-metal, tt_metal/soc_descriptors/wormhole_b0_80_arch.yaml and core_descriptors/
#   GEMM  tt-metal, tech_reports/GEMM_FLOPS/GEMM_FLOPS.md
#   TTNN  tt-metal, ttnn/cpp/ttnn/operations/
#   MLIR  tt-mlir, the system descriptors in test/
# GDDR6 is the 14 Gb/s x16 preset of CMU-SAFARI/ramulator2; the board's own timings are unpublished.
description: Tenstorrent Wormhole n150, with an 8x8 compute grid and 12 GDDR6 channels
clock_mhz: 1000                   # published: ISA
arithmetic: tensix                # published: ISA
software: ttnn                    # published: TTNN
dtypes: [f32, bf16, bfp8, bfp4, i32, u32, u8]  # published: TTNN
launch_ns: 660                    # derived: the median gap in tt-perf-report's CLIP profile

dense_cores:
  grid: [8, 8]                    # published: SOC
  l1_bytes: 1499136               # published: SOC
  l1_reserved_bytes: 104000       # derived: MLIR; it varies by release
  array: [16, 16]                 # published: GEMM
  macs_per_cycle: 2048            # published: GEMM
  float32_fidelity: hifi3         # published: TTNN
  dest_tiles: 8                   # published: ISA
  unpack_bytes_per_cycle: 80      # published: ISA, for both unpackers together
  pack_bytes_per_cycle: 64        # published: ISA
  pack_add_bytes_per_cycle: 32    # published: ISA
  product_cycles: 0.427           # assumed: as fitted on Blackhole
  pass_cycles: 2.5                # fitted: the matrix unit's set-up for each pass over two tiles
  subblock_cycles: 31.4           # assumed: as fitted on Blackhole
  reload_cycles: 30.1             # assumed: as fitted on Blackhole
  step_cycles: 162                # assumed: as fitted on Blackhole
  tilize_cycles: 51.2             # assumed: as fitted on Blackhole
  vector_lanes: 32                # published: ISA
  activation_cycles:
    relu: 0                       # derived: TTNN; the packer clamps
    relu6: 490                    # derived: tt-metal pull request 54938
    hardtanh: 490                 # assumed: as relu6
    hardsigmoid: 480              # derived: tt-metal pull request 54938
    sigmoid: 1800                 # assumed: most of silu
    tanh: 1800                    # assumed: as sigmoid
    silu: 2000                    # derived: tt-metal issue 41949
    gelu: 2000                    # assumed: as silu
    selu: 2000                    # assumed: as silu
    softplus: 1550                # derived: tt-metal pull request 54938
    approximate: 160              # assumed: as published for Blackhole's fast tanh
  start_cycles: 750               # fitted: a kernel's prologue
  barrier_cycles: 35.2            # fitted: noticing that the last answer is back
  handshake_cycles: 20.0          # fitted: polling and resetting a semaphore
  zeroing_cycles: 4.5             # fitted: storing one value of padding in L1
  issue_cycles:
    l1_read: 23.3                 # fitted
    l1_write: 22                  # fitted
    dram_read: 22.9               # fitted
    dram_write: 25.4              # fitted
    multicast: 24.4               # fitted
    retarget: 12.8                # fitted: working out a new target's address
    matmul: 50.0                  # fitted
    uneven_interleave: 13.2       # assumed: as fitted on Blackhole
    embedding: 31.6               # fitted
    stream: 35                    # assumed: a plain loop, as the microbenchmarks

dram:
  channels: 12                    # published: SOC
  ports: 3                        # published: SOC; two channels share each set of three
  channel_bytes: 1 GiB            # published: SOC
  channel_gb_per_s: 24            # published: ISA
  alignment_bytes: 32             # published: tt-metal noc_parameters.h
  banks: 16                       # assumed: GDDR6
  row_bytes: 2048                 # assumed: GDDR6
  burst_bytes: 32                 # assumed: GDDR6
  queue_bytes: 4096               # assumed: 128 bursts
  activate_ns: 15.4               # assumed: GDDR6
  precharge_ns: 15.4              # assumed: GDDR6
  row_open_ns: 30.2               # assumed: GDDR6
  write_recovery_ns: 15.4         # assumed: GDDR6
  activate_gap_ns: 4.6            # assumed: GDDR6
  read_to_write_ns: 13.1          # assumed: GDDR6
  write_to_read_ns: 9.7           # assumed: GDDR6
  refresh_ns: 120                 # assumed: GDDR6; it gives the published 92.5% of peak
  refresh_interval_ns: 1900       # assumed: GDDR6
  read_latency_ns: 97.3           # fitted: the controller and PHY
  write_latency_ns: 133           # fitted: the same, until a write is acknowledged
  read_gap_ns: 6.8                # published: tt-metal issue 55898, one user's measurement
  write_gap_ns: 6.8               # assumed: as reads

noc:
  topology: torus                 # published: ISA
  networks: 2                     # published: ISA
  flit_bytes: 32                  # published: ISA
  header_flits: 1                 # published: ISA
  packet_bytes: 8192              # published: ISA
  buffer_flits: 16                # published: ISA; 32 B for each channel, and up to 480 B more
  passing_packets: [signals]      # derived: ISA; the NoC traces fit better if reads wait
  hop_cycles: 9                   # published: ISA
  port_cycles: 5                  # published: ISA
  l1_latency_cycles: 25           # fitted: from a request's arrival to its answer
  link_efficiency: 0.965          # fitted: the share of a flit per cycle that a link sustains
  read_efficiency: 0.891          # fitted: and a port that answers a read from L1
  reserve_cycles: 7               # fitted: the fixed part of a multicast's path reservation
  reserve_hop_cycles: 16          # fitted: and its trip out and back, for each hop

# Which row is harvested differs from chip to chip; this is row 3. Row 11 runs dispatch.
floor_plan:
  size: [10, 12]                  # published: SOC
  dense_columns: [1, 2, 3, 4, 6, 7, 8, 9]   # published: SOC
  dense_rows: [1, 2, 4, 5, 7, 8, 9, 10]     # derived: SOC
  channels:                       # published: ports from SOC, workers from MLIR
    - {ports: [[0, 11], [0, 0], [0, 1]], worker: [3, 7]}
    - {ports: [[0, 1], [0, 0], [0, 11]], worker: [0, 0]}
    - {ports: [[0, 5], [0, 6], [0, 7]], worker: [0, 3]}
    - {ports: [[0, 7], [0, 6], [0, 5]], worker: [0, 4]}
    - {ports: [[5, 1], [5, 0], [5, 11]], worker: [4, 0]}
    - {ports: [[5, 11], [5, 0], [5, 1]], worker: [7, 7]}
    - {ports: [[5, 2], [5, 10], [5, 9]], worker: [4, 1]}
    - {ports: [[5, 9], [5, 10], [5, 2]], worker: [4, 6]}
    - {ports: [[5, 8], [5, 4], [5, 3]], worker: [4, 5]}
    - {ports: [[5, 3], [5, 4], [5, 8]], worker: [6, 2]}
    - {ports: [[5, 5], [5, 6], [5, 7]], worker: [4, 3]}
    - {ports: [[5, 7], [5, 6], [5, 5]], worker: [4, 4]}

limits:
  matmul_dtypes: [f32, bf16, bfp8, bfp4]    # published: TTNN
  dram_sharded_rows: 32           # published: TTNN
  workers_per_channel: 1          # published: TTNN
  embedding_dtypes: [bf16]        # published: TTNN
  embedding_gradient_dtypes: [bf16, bfp8]   # published: TTNN
  ragged_embeddings: false        # published: TTNN
  embedding_gradient_casts: false # published: TTNN
