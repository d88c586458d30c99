# treemill run examples/own_stage.yaml --var limit=2
stages:
  - read: {source: flights/, label: late, valid: 0.1}
  - own_stage:DropSparseRows:
      max_missing: ${limit}
  - bin
  - train: {objective: binary, num_iterations: 50}
