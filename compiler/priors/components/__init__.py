"""Priors on the parameters of components."""
