workload: workload.yaml
axes:
  params.batch: [8, 16]
