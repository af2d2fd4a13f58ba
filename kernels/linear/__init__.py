"""Updates of regression coefficients and their hyperparameters."""
