"""Distributions that PyMC lacks."""
