"""Summaries of the posterior distribution of partitions."""
