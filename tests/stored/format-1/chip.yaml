name: small
dense_cores: {grid: [2, 1]}
sparse_cores: {count: 2}
dram: {channels: 1}
