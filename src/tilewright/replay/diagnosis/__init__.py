"""Says how a claim is wrong: where, in which bits, and from what cause if the data bears one out."""
