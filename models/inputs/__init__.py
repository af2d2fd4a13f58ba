"""Validation and summaries of a builder's arguments."""
