"""Summaries of topic models."""
