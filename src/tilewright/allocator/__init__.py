"""Static placement of buffers in tile memory: a checked placement, or the reason why there is none."""
