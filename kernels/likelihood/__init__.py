"""Pointwise log-likelihoods with the labels marginalized."""
