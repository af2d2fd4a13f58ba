"""Parsing an observed variable into a likelihood spec."""
