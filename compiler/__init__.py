"""Compiles a PyMC graph to a model spec and bytecode. Not a public interface."""

import stickbreak.models.compile_directory  # noqa: F401  (must precede any import of PyTensor)
