# Sources are those of blackhole_p150.
extends: blackhole_p150
description: Tenstorrent Blackhole p100, which is a p150 with 7 GDDR6 channels
dram:
  channels: 7                     # published: ISA
floor_plan:
  channels:                       # assumed: that the channel left out is the last
    - {ports: [[0, 11], [0, 1], [0, 0]], default_ports: [0, 1], worker: [0, 9]}
    - {ports: [[0, 2], [0, 10], [0, 3]], default_ports: [0, 1], worker: [0, 0]}
    - {ports: [[0, 9], [0, 4], [0, 8]], default_ports: [0, 1], worker: [0, 7]}
    - {ports: [[0, 5], [0, 7], [0, 6]], default_ports: [0, 1], worker: [0, 3]}
    - {ports: [[9, 11], [9, 1], [9, 0]], default_ports: [0, 1], worker: [7, 9]}
    - {ports: [[9, 3], [9, 10], [9, 2]], default_ports: [0, 1], worker: [7, 1]}
    - {ports: [[9, 8], [9, 4], [9, 9]], default_ports: [0, 1], worker: [7, 6]}
