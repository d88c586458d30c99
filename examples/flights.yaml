# treemill run examples/flights.yaml
stages:
  - read: {source: flights/, label: late, valid: 0.1}
  - bin: {max_bin: 255}
  - train: {objective: binary, num_iterations: 500, early_stopping_round: 20}
  - export: {path: out/}
