"""Products of tiled matrices: their plans, and the engine that runs them."""
