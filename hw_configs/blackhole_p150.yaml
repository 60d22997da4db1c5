# Sources, all under github.com/tenstorrent:
#   ISA   tt-isa-documentation, BlackholeA0/
#   SOC   tt-metal, tt_metal/soc_descriptors/blackhole_140_arch.yaml and core_descriptors/
#   GEMM  tt-metal, tech_reports/GEMM_FLOPS/GEMM_FLOPS.md
#   TTNN  tt-metal, ttnn/cpp/ttnn/operations/
#   MLIR  tt-mlir, the system descriptors in test/
# GDDR6 is the 14 Gb/s x16 preset of CMU-SAFARI/ramulator2; the board's own timings are unpublished.
description: Tenstorrent Blackhole p150, with an 11x10 compute grid and 8 GDDR6 channels
clock_mhz: 1350                   # published: ISA
arithmetic: tensix                # published: ISA
software: ttnn                    # published: TTNN
dtypes: [f32, bf16, bfp8, bfp4, i32, u32, u8]  # published: TTNN
launch_ns: 535                    # derived: the median gap in tt-bio's Pairformer profile

dense_cores:
  grid: [11, 10]                  # published: SOC
  l1_bytes: 1572864               # published: SOC
  l1_reserved_bytes: 111000       # derived: MLIR; it varies by release
  array: [16, 16]                 # published: GEMM
  macs_per_cycle: 2048            # published: GEMM
  float32_fidelity: hifi4         # published: TTNN
  dest_tiles: 8                   # published: ISA
  unpack_bytes_per_cycle: 128     # derived: ttsim src/tensix.cpp
  pack_bytes_per_cycle: 64        # assumed: as Wormhole
  pack_add_bytes_per_cycle: 77.7  # fitted: the packer adding into L1
  product_cycles: 0.427           # fitted: the matrix unit's set-up for each pair of tiles
  pass_cycles: 1.16               # fitted: and for each pass over them
  subblock_cycles: 31.4           # fitted: handing dest from the matrix unit to the packer
  reload_cycles: 30.1             # fitted: setting the units up again after copying sums to dest
  step_cycles: 162                # fitted: waiting on and releasing the input buffers
  tilize_cycles: 51.2             # fitted: turning 32 rows into one tile
  vector_lanes: 32                # derived: as Wormhole
  activation_cycles:
    relu: 0                       # derived: TTNN; the packer clamps
    relu6: 490                    # assumed: as Wormhole
    hardtanh: 490                 # assumed: as relu6
    hardsigmoid: 480              # assumed: as Wormhole
    sigmoid: 1800                 # assumed: as Wormhole
    tanh: 1800                    # assumed: as Wormhole
    silu: 2480                    # fitted: the vector unit's time for one tile
    gelu: 2000                    # assumed: as Wormhole
    selu: 2000                    # assumed: as Wormhole
    softplus: 1550                # assumed: as Wormhole
    approximate: 160              # published: tt-metal pull request 54317, for tanh
  start_cycles: 602               # fitted: a kernel's prologue
  barrier_cycles: 26.3            # fitted: noticing that the last answer is back
  handshake_cycles: 39.8          # fitted: polling and resetting a semaphore
  zeroing_cycles: 4.5             # assumed: as fitted on Wormhole
  issue_cycles:
    l1_read: 35                   # fitted
    l1_write: 23.5                # fitted
    dram_read: 21.1               # fitted
    dram_write: 20.9              # fitted
    multicast: 26.2               # fitted
    retarget: 13.3                # fitted: working out a new target's address
    matmul: 42.9                  # fitted
    uneven_interleave: 13.2       # fitted: dividing by a count that is no power of two
    embedding: 68.8               # fitted
    stream: 40                    # assumed: a plain loop, as the microbenchmarks

dram:
  channels: 8                     # published: SOC
  ports: 3                        # published: SOC
  channel_bytes: 4278190080       # published: SOC
  channel_gb_per_s: 64            # derived: ISA gives 512 GB/s for the chip
  alignment_bytes: 64             # published: tt-metal noc_parameters.h
  banks: 16                       # assumed: GDDR6
  row_bytes: 4096                 # assumed: GDDR6, with its two halves in step
  burst_bytes: 64                 # assumed: likewise
  queue_bytes: 1280               # fitted: how far the controller looks for row hits
  activate_ns: 15.4               # assumed: GDDR6
  precharge_ns: 15.4              # assumed: GDDR6
  row_open_ns: 30.2               # assumed: GDDR6
  write_recovery_ns: 15.4         # assumed: GDDR6
  activate_gap_ns: 4.6            # assumed: GDDR6
  read_to_write_ns: 13.1          # assumed: GDDR6
  write_to_read_ns: 9.7           # assumed: GDDR6
  refresh_ns: 30                  # derived: tt-metal pull request 47885 sustains 98% of peak
  refresh_interval_ns: 1900       # assumed: GDDR6
  read_latency_ns: 93.8           # fitted: the controller and PHY
  write_latency_ns: 12.5          # fitted: the same, until a write is acknowledged
  read_gap_ns: 14.6               # fitted: a user measured 12.15 in tt-metal issue 55898
  write_gap_ns: 3.24              # fitted: the least time between writes at one port

noc:
  topology: torus                 # published: ISA
  networks: 2                     # published: ISA
  flit_bytes: 64                  # published: ISA
  header_flits: 1                 # published: ISA
  packet_bytes: 16384             # published: ISA
  buffer_flits: 26                # fitted: the depth of a virtual channel
  passing_packets: [read_requests, signals]  # derived: ISA, and tt-metal pull request 47885
  hop_cycles: 9                   # published: ISA
  port_cycles: 5                  # published: ISA
  l1_latency_cycles: 27           # fitted: from a request's arrival to its answer
  link_efficiency: 0.965          # fitted: the share of a flit per cycle that a link sustains
  read_efficiency: 0.967          # fitted: and a port that answers a read from L1
  reserve_cycles: 8               # fitted: the fixed part of a multicast's path reservation
  reserve_hop_cycles: 16          # fitted: and its trip out and back, for each hop

# Which two columns are harvested differs from chip to chip; these are 10 and 11. Column 16 runs
# dispatch.
floor_plan:
  size: [17, 12]                  # published: SOC
  dense_columns: [1, 2, 3, 4, 5, 6, 7, 12, 13, 14, 15]  # derived: SOC
  dense_rows: [2, 3, 4, 5, 6, 7, 8, 9, 10, 11]          # published: SOC
  channels:                       # published: ports from SOC, workers from MLIR
    - {ports: [[0, 11], [0, 1], [0, 0]], default_ports: [0, 1], worker: [0, 9]}
    - {ports: [[0, 2], [0, 10], [0, 3]], default_ports: [0, 1], worker: [0, 0]}
    - {ports: [[0, 9], [0, 4], [0, 8]], default_ports: [0, 1], worker: [0, 7]}
    - {ports: [[0, 5], [0, 7], [0, 6]], default_ports: [0, 1], worker: [0, 3]}
    - {ports: [[9, 11], [9, 1], [9, 0]], default_ports: [0, 1], worker: [7, 9]}
    - {ports: [[9, 3], [9, 10], [9, 2]], default_ports: [0, 1], worker: [7, 1]}
    - {ports: [[9, 8], [9, 4], [9, 9]], default_ports: [0, 1], worker: [7, 6]}
    - {ports: [[9, 6], [9, 7], [9, 5]], default_ports: [0, 1], worker: [7, 4]}

limits:
  matmul_dtypes: [f32, bf16, bfp8, bfp4]    # published: TTNN
  dram_sharded_rows: 32           # published: TTNN
  workers_per_channel: 3          # published: TTNN
  embedding_dtypes: [bf16]        # published: TTNN
  embedding_gradient_dtypes: [bf16, bfp8]   # published: TTNN
  ragged_embeddings: false        # published: TTNN
  embedding_gradient_casts: false # published: TTNN
