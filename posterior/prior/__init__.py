"""Draws and summaries of the prior."""
