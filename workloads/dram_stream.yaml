# Every core reads from all channels in turn. With small pages the request rate sets the time, and
# with large ones the NoC or DRAM does. Try: --set params.page=64
description: Raw DRAM reads from every core, in pages of a chosen size
hardware: blackhole_p150
params: {page: 2048, bytes_per_core: 65536}
ops:
  stream:
    op: transfer
    scripts:
      - cores: all
        steps:
          - read: {channel: all, bytes: page, count: bytes_per_core // page}
