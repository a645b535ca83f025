"""The network job: golden data for every layer of a model, its costs, and a device's first wrong layer."""
