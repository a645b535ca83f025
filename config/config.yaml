# The demo, which runs when no jobs are given. docs/reference/config.md lists every key.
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

  # Small enough to read: a product, and a chain that squares its result modulo a prime.
  small-product:
    left: config/examples/left.csv
    right: config/examples/right.csv
  small-chain:
    left: {job: small-product}
    right: {job: small-product}
    modulus: 2^61-1
    until: replay

  # Golden data and costs for each layer of a quantized model.
  small-network:
    network: config/examples/network.tflite

  # A program on its tape, a learner, and a product on 16 cores of the chip.
  small-program:
    program: config/examples/sum-of-squares.json
    tape: config/examples/tape.npy
  small-mlp:
    mlp: {optimizer: sgd, features: 2, width: 2, epochs: 1, batch: 2, train: 4, test: 2}
  many-cores:
    left: {fill: sequence, shape: [64, 64]}
    right: {fill: sequence, shape: [64, 64]}
    chip_cores: 16

  # Buffers packed as low as they go, and the same over a fast and a slow memory.
  small-buffers:
    buffers: config/examples/buffers.csv
  two-memories:
    buffers: config/examples/buffers.csv
    memories:
      - {name: sram, capacity: 8KiB, cost: 1}
      - {name: psram, capacity: 16KiB, cost: 10}
