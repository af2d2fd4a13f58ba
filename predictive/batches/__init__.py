"""A likelihood spec evaluated at a batch of draws, one class per kind of likelihood."""
