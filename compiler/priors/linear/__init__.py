"""Priors on the coefficients of linear predictors."""
