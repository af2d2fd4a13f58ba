"""Likelihoods and predictions at batches of posterior draws. Not a public interface."""

import stickbreak.models.compile_directory  # noqa: F401  (must precede any import of PyTensor)
