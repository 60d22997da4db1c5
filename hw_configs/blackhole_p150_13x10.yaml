# Sources are those of blackhole_p150.
extends: blackhole_p150
description: Blackhole p150 on earlier firmware, with no harvested columns and a 13x10 grid
dense_cores:
  grid: [13, 10]                  # published: SOC
floor_plan:
  dense_columns: [1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13, 14, 15]  # published: SOC
