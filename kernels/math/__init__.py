"""Random variates, special functions, linear algebra and the bytecode interpreter."""
