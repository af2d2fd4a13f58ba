"""Model-independent transitions: Metropolis, slice sampling, HMC and Newton proposals."""
