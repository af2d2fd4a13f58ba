"""Updates of models that cluster subjects and have random effects."""
