"""Weights that depend on predictors."""
