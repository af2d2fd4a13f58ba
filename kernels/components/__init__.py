"""Updates of the components' parameters, one module per family."""
