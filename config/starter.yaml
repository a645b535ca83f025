# Run these jobs with `tilewright run --cores 2`. Results appear in results/<job>/ and results/report.html.
# Paths start from the folder where you run that command.
jobs:
  # An exact int32 product, proved by replay, then priced and run on the spatial computer.
  product:
    left: config/examples/left.csv     # or .npy, .npz, .safetensors, .mtx, HDF5, zarr; gzip or zstd too
    right: config/examples/right.csv   # {path: ..., transpose: true} reads it transposed
    memory: 512MiB                     # the budget; the matrices may be far larger
    # modulus: 2^61-1                  # or `arithmetic: int64`, or `arithmetic: exact`
    # check: probabilistic             # far quicker than replay, for large products
    # until: replay                    # stop once product.npy is published
    # claimed: from-device.npy         # check this product instead of computing one
    # shards: 4                        # spread the work over four cluster jobs

  # Another job's result can be an input.
  # squared: {left: {job: product}, right: {job: product}, until: replay}

  # Golden data for every layer of a quantized model, as TFLite Micro computes it.
  # network:
  #   network: config/examples/network.tflite
  #   input: image.npy                 # leave it out for seeded noise
  #   dumps: device/                   # a device's outputs, such as 7.hex: finds the first wrong layer

  # A spatial program: scored, placed for least energy, and run on its tape.
  program:
    program: config/examples/sum-of-squares.json
    tape: config/examples/tape.npy
    # optimize: true                   # also write a cheaper program that sends the same bits

  # Generated learners, one job for each width.
  learner:
    mlp: {optimizer: sgd, epochs: 10}
    sweep: {mlp.width: [16, 32]}
    # chip_cores: 8                    # spread it over this many cores of the chip
    # tape: tape.npy                   # `tilewright tape` makes both from MNIST
    # labels: labels.npy

  # Buffers to place: a MiniMalloc CSV, a tile dump or a model. A pattern such as tiles/*.json makes a job per file.
  buffers:
    buffers: config/examples/buffers.csv
    capacity: 16KiB                    # leave it out to pack them as low as possible
    time_limit: 20                     # seconds
