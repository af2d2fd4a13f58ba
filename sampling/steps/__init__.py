"""Building the kernels' blocks from a model spec and a state."""
