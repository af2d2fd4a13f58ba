"""Collapsed Gibbs sampling for topic models."""
