"""Generic updates: the conditional densities of variables that have no conjugate update."""
