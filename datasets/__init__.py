"""Bundled real data, simulators with known parameters, and reading a user's table or corpus."""

from stickbreak.datasets.bundled import catalogue, load
from stickbreak.datasets.corpora import Counts, is_ldac, read_ldac
from stickbreak.datasets.formats import find_columns
from stickbreak.datasets.simulate import (
    Simulation,
    simulate_clusters,
    simulate_counts,
    simulate_mixture,
    simulate_regression,
)
from stickbreak.datasets.simulate_conditional import simulate_density_regression
from stickbreak.datasets.simulate_corpus import SimulatedCorpus, simulate_topics
from stickbreak.datasets.simulate_grouped import simulate_curves, simulate_groups, simulate_subjects
from stickbreak.datasets.tables import read_table

__all__ = [
    "Counts",
    "SimulatedCorpus",
    "Simulation",
    "catalogue",
    "find_columns",
    "is_ldac",
    "load",
    "read_ldac",
    "read_table",
    "simulate_clusters",
    "simulate_counts",
    "simulate_curves",
    "simulate_density_regression",
    "simulate_groups",
    "simulate_mixture",
    "simulate_regression",
    "simulate_subjects",
    "simulate_topics",
]
