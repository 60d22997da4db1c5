description: Sparse cores against DRAM channels and link width, for a DLRM
workload: dlrm
axes:
  hardware.sparse_cores.count: [2, 4, 8]
  hardware.dram.channels: [4, 8, 16]
  hardware.noc.flit_bytes: [32, 64, 128]
objectives: [time_ns, dram_gb_per_s, sparse_cores]
