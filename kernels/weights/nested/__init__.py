"""Weights of the nested Dirichlet process."""
