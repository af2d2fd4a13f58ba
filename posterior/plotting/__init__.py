"""Plots, one module per family of models."""
