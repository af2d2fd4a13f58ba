"""Evaluation and analysis of PyTensor graphs."""
