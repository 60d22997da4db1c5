# Sources are those of wormhole_n150.
extends: wormhole_n150
description: Wormhole with all 80 workers, so that any core of a NoC trace has its place
dense_cores:
  grid: [8, 10]                   # published: SOC
floor_plan:
  dense_rows: [1, 2, 3, 4, 5, 7, 8, 9, 10, 11]  # published: SOC
  channels:                       # derived: wormhole_n150's, with each worker on the same node
    - {ports: [[0, 11], [0, 0], [0, 1]], worker: [3, 8]}
    - {ports: [[0, 1], [0, 0], [0, 11]], worker: [0, 0]}
    - {ports: [[0, 5], [0, 6], [0, 7]], worker: [0, 4]}
    - {ports: [[0, 7], [0, 6], [0, 5]], worker: [0, 5]}
    - {ports: [[5, 1], [5, 0], [5, 11]], worker: [4, 0]}
    - {ports: [[5, 11], [5, 0], [5, 1]], worker: [7, 8]}
    - {ports: [[5, 2], [5, 10], [5, 9]], worker: [4, 1]}
    - {ports: [[5, 9], [5, 10], [5, 2]], worker: [4, 7]}
    - {ports: [[5, 8], [5, 4], [5, 3]], worker: [4, 6]}
    - {ports: [[5, 3], [5, 4], [5, 8]], worker: [6, 3]}
    - {ports: [[5, 5], [5, 6], [5, 7]], worker: [4, 4]}
    - {ports: [[5, 7], [5, 6], [5, 5]], worker: [4, 5]}
