# Shardsim's own chip. No such silicon exists, so every value is a design choice, marked "assumed".
description: Our own chip, with 64 dense and 4 sparse cores, every dtype and any size
clock_mhz: 1000                   # assumed
arithmetic: ieee                  # assumed
launch_ns: 500                    # assumed

dense_cores:
  grid: [8, 8]                    # assumed
  l1_bytes: 2 MiB                 # assumed
  macs_per_cycle: 2048            # assumed: 262 TFLOP/s of bf16 for the chip

sparse_cores:
  count: 4                        # assumed: these four as on TPU v5p
  subcores: 16                    # assumed
  lanes: 8                        # assumed
  scratchpad_bytes: 8 MiB         # assumed

dram:
  channels: 8                     # assumed
  channel_bytes: 4 GiB            # assumed
  channel_gb_per_s: 64            # assumed: with the default timings, which are HBM2's

noc:
  topology: mesh                  # assumed
  networks: 2                     # assumed
  flit_bytes: 128                 # assumed: so that four sparse cores can take all that DRAM gives

interconnect:
  topology: ring                  # assumed
  link_gb_per_s: 50               # assumed
  latency_ns: 1000                # assumed

# These are also every other chip's defaults. The papers' figures are as others quote them.
energy:
  mac_pj: 0.5                     # assumed: a quarter of 45 nm's (Horowitz, ISSCC 2014)
  sram_byte_pj: 2                 # assumed
  noc_byte_hop_pj: 0.5            # assumed: 2 mm at 30 fJ a bit and mm (Dally, VLSI 2018)
  dram_byte_pj: 22                # assumed: HBM2's 2.8 pJ a bit without activates (O'Connor, MICRO 2017)
  dram_activate_pj: 900           # assumed: for a 1 KiB row of the same
  chip_link_byte_pj: 40           # assumed: 5 pJ a bit
  static_watts: 20                # assumed
