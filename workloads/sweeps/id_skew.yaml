description: Id skew against row multicast and the hot-row cache, for a DLRM
workload: dlrm
axes:
  params.skew: [0, 0.8, 1.05, 1.3]
  hardware.sparse_cores.multicast_rows: [false, true]
  hardware.sparse_cores.cache_bytes: [0, 1 MiB]
objectives: [time_ns, dram_read_bytes]
