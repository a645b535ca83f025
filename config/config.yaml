# The demo, which runs when no jobs are given. docs/config.md lists every key.
jobs:
  # Three published workloads.
  stream:
    left: {fill: sequence, shape: [3, 56]}
    right: {fill: sequence, shape: [56, 1048576]}
    memory: 64MiB
    schedule: striped
    lanes: 2
  adam:
    mlp: {optimizer: adam, features: 9, width: 32, epochs: 100, batch: 25,
          train: 1000, test: 1000, rate: 0.2, seed: 101, sqrt_steps: 8}
  tile92:
    buffers: config/tile-92.json

  # One of each kind, small enough to read.
  small-product:
    left: config/examples/left.csv
    right: config/examples/right.csv
  small-program:
    program: config/examples/sum-of-squares.json
    tape: config/examples/tape.npy
  small-mlp:
    mlp: {optimizer: sgd, features: 2, width: 2, epochs: 1, batch: 2, train: 4, test: 2}
  small-buffers:
    buffers: config/examples/buffers.csv
