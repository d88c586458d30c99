# treemill run examples/flights.yaml
stages:
  - read: {source: flights/, label: late, valid: 0.1}
  - tune: {objective: binary, trials: 3, max_trees: 300}
  - export: {path: out/flights/}
