# The most error, in percent, that CI lets each family of docs/accuracy.md have. No program writes
# this file, so a regression passes only if someone raises a limit here and says why.
mean_error:
  dram_sharded: 2.1
  multicast: 6
  multicast_unrecorded: 9
  multicast_host: 7
  reuse_minimal: 9
  tpu_matmul: 27
  noc_unicast: 3
  noc_multicast: 3.5
  noc_many_issuers: 31
  dram_streams: 8.9
  traces: 4.5
  embedding: 5.3
  reference_reads: 7
  reference_updates: 20
  tpu_gather: 5
median_error:
  tpu_matmul: 8
worst_pick: 3
