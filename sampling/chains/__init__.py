"""One Markov chain per kind of model spec, and its initial state."""
