"""The partition of units into clusters, and the moves on it."""
