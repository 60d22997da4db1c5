# The most error, in percent, that CI lets each family of docs/accuracy.md have. No program writes
# this file, so a regression passes only if someone raises a limit here and says why.
mean_error:
  dram_sharded: 2.4
  multicast: 7
  multicast_unrecorded: 10
  multicast_host: 8
  reuse_minimal: 10
  tpu_matmul: 29
  noc_unicast: 3
  noc_multicast: 3.5
  noc_many_issuers: 31
  dram_streams: 9
  traces: 4.5
  embedding: 5.5
  reference_reads: 7
  reference_updates: 20
  tpu_gather: 5
median_error:
  tpu_matmul: 8
worst_pick: 3
