"""Weights of the hierarchical Dirichlet process."""
