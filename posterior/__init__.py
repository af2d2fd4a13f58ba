"""Posterior predictions, effects, cluster summaries and their plots, and summaries of the prior."""

import stickbreak.models.compile_directory  # noqa: F401  (must precede any import of PyTensor)
from stickbreak.posterior.contrasts import contrast, typical_contrasts
from stickbreak.posterior.coverage import coverage
from stickbreak.posterior.cross_validation import kfold
from stickbreak.posterior.experts import expert_weights, experts
from stickbreak.posterior.extrapolation import ExtrapolationWarning
from stickbreak.posterior.group_sharing import same_distribution, share, shared_atoms
from stickbreak.posterior.partitions.allocations import allocations, co_clustering, partition
from stickbreak.posterior.partitions.group_classes import active_basis, class_means, class_probabilities
from stickbreak.posterior.partitions.summaries import Clustering, clustering
from stickbreak.posterior.plotting.classes import (
    plot_active_basis,
    plot_class_probabilities,
    plot_classes,
    plot_co_clustering,
    plot_prediction,
)
from stickbreak.posterior.plotting.common import (
    plot_cluster_count,
    plot_comparison,
    plot_density,
    plot_effects,
    plot_trace,
)
from stickbreak.posterior.plotting.experts import plot_experts, plot_relevance
from stickbreak.posterior.plotting.groups import plot_contrast, plot_groups, plot_share, plot_shared_atoms
from stickbreak.posterior.plotting.priors import plot_prior, plot_prior_clusters, plot_sensitivity
from stickbreak.posterior.plotting.regression import plot_centiles, plot_conditional_density, plot_curve, plot_map
from stickbreak.posterior.plotting.topics import plot_top_words, plot_topic_shares, plot_topics
from stickbreak.posterior.predictions import cdf, density, exceedance, log_score, mean, predict, quantile, sd
from stickbreak.posterior.predictive_checks import plot_check, plot_fitted, predictive_check, replicates
from stickbreak.posterior.prior.sampling import prior_clusters
from stickbreak.posterior.prior.summary import priors
from stickbreak.posterior.query import NEW, NewGroupWarning, Where
from stickbreak.posterior.recipes import Fitted, Recipe, fit_all
from stickbreak.posterior.regression_coefficients import coefficients
from stickbreak.posterior.relevance import relevance
from stickbreak.posterior.serialization import load, save
from stickbreak.posterior.topics.held_out_perplexity import Perplexity, completion_perplexity, perplexity
from stickbreak.posterior.topics.summaries import (
    coherence,
    top_words,
    topic_count,
    topic_shares,
    topic_words,
    with_topics,
)

__all__ = [
    "NEW",
    "Clustering",
    "ExtrapolationWarning",
    "Fitted",
    "NewGroupWarning",
    "Perplexity",
    "Recipe",
    "Where",
    "active_basis",
    "allocations",
    "cdf",
    "class_means",
    "class_probabilities",
    "clustering",
    "co_clustering",
    "coefficients",
    "coherence",
    "completion_perplexity",
    "contrast",
    "coverage",
    "density",
    "exceedance",
    "expert_weights",
    "experts",
    "fit_all",
    "kfold",
    "load",
    "log_score",
    "mean",
    "partition",
    "perplexity",
    "plot_active_basis",
    "plot_centiles",
    "plot_check",
    "plot_class_probabilities",
    "plot_classes",
    "plot_cluster_count",
    "plot_co_clustering",
    "plot_comparison",
    "plot_conditional_density",
    "plot_contrast",
    "plot_curve",
    "plot_density",
    "plot_effects",
    "plot_experts",
    "plot_fitted",
    "plot_groups",
    "plot_map",
    "plot_prediction",
    "plot_prior",
    "plot_prior_clusters",
    "plot_relevance",
    "plot_sensitivity",
    "plot_share",
    "plot_shared_atoms",
    "plot_top_words",
    "plot_topic_shares",
    "plot_topics",
    "plot_trace",
    "predict",
    "predictive_check",
    "prior_clusters",
    "priors",
    "quantile",
    "relevance",
    "replicates",
    "same_distribution",
    "save",
    "sd",
    "share",
    "shared_atoms",
    "top_words",
    "topic_count",
    "topic_shares",
    "topic_words",
    "typical_contrasts",
    "with_topics",
]
