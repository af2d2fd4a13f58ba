"""Running chains in rounds until they converge."""
