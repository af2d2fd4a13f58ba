"""Priors on mixture weights."""
