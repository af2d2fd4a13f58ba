"""Model builders, and the building blocks that they are written with."""

import stickbreak.models.compile_directory  # noqa: F401  (must precede any import of PyTensor)
from stickbreak.models.ar_mixture import ar_mixture
from stickbreak.models.blocks.base_measures import (
    base_scale,
    component_mean,
    component_shift,
    component_variance,
    kernel_components,
    multivariate_components,
    noise_sd,
    normal_components,
    poisson_components,
    shifted_components,
)
from stickbreak.models.blocks.cluster_counts import alpha_for_clusters, expected_clusters
from stickbreak.models.blocks.curves import Curve, curve_atoms, mean_curve, subject_deviation
from stickbreak.models.blocks.experts import Experts, linear_experts, response_spread
from stickbreak.models.blocks.gates import (
    compute_probit_location,
    copula_sticks,
    gated_coords,
    gated_truncation,
    kernel_sticks,
    probit_location,
    probit_sticks,
    softmax_gate,
    tree_gate,
)
from stickbreak.models.blocks.group_weights import autoregress, blend, dirichlet_weights, mixing_share, own_atoms
from stickbreak.models.blocks.linear_predictor import Line, fixed_effects, linear_predictor
from stickbreak.models.blocks.noise_floor import register_noise_floor
from stickbreak.models.blocks.orthogonalization import register_orthogonalization
from stickbreak.models.blocks.random_functions import (
    Basis,
    Normalised,
    Spectrum,
    cosine_basis,
    feature_scales,
    linear_basis,
    random_functions,
)
from stickbreak.models.blocks.response_grid import grid_experts, grid_scores
from stickbreak.models.blocks.standardized_predictors import Predictors, register_predictors
from stickbreak.models.blocks.stick_breaking import (
    MAX_TRUNCATION,
    blend_truncation,
    concentration,
    curve_truncation,
    default_truncation,
    stick_breaking,
    table_truncation,
)
from stickbreak.models.catalogue import CATALOGUE, FOR_TEACHING, Entry
from stickbreak.models.convex_mixture import convex_mixture
from stickbreak.models.ddp import ddp
from stickbreak.models.discrete_network import discrete_network
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.distributions.group_mixture import Deviation, observe_groups
from stickbreak.models.distributions.inverse_gamma import TruncatableInverseGamma
from stickbreak.models.distributions.inverse_wishart import InverseWishart
from stickbreak.models.distributions.token_mixture import observe_words, topic_truncation
from stickbreak.models.dp_anova import dp_anova
from stickbreak.models.dp_fda import dp_fda
from stickbreak.models.dp_mixture import dp_mixture
from stickbreak.models.dp_regression import dp_regression
from stickbreak.models.finite_mixture import finite_mixture
from stickbreak.models.gp_fda import gp_fda
from stickbreak.models.gp_regression import gp_regression
from stickbreak.models.hdp_fda import hdp_fda
from stickbreak.models.hdp_lda import hdp_lda
from stickbreak.models.hdp_mixture import hdp_mixture
from stickbreak.models.hierarchical_anova import hierarchical_anova
from stickbreak.models.independent_dps import independent_dps
from stickbreak.models.inputs.corpus import Corpus, Words, prepare_corpus
from stickbreak.models.inputs.dag import Parents, free_parameters
from stickbreak.models.inputs.formulas import Formula
from stickbreak.models.inputs.preparation import (
    Data,
    Registered,
    prepare,
    register,
    register_cohorts,
    register_design,
    register_groups,
)
from stickbreak.models.inputs.robust_statistics import robust_scale
from stickbreak.models.inputs.validation import Column, Table, check_choice, check_count, check_positive
from stickbreak.models.kernel_sbp import kernel_sbp
from stickbreak.models.lda import lda
from stickbreak.models.linear_gaussian_network import linear_gaussian_network
from stickbreak.models.linear_regression import linear_regression
from stickbreak.models.logistic_gp_density import logistic_gp_density
from stickbreak.models.mixture_of_experts import mixture_of_experts
from stickbreak.models.nested_dp import nested_dp
from stickbreak.models.polynomial_regression import polynomial_regression
from stickbreak.models.probit_sbp import probit_sbp

__all__ = [
    "CATALOGUE",
    "FOR_TEACHING",
    "MAX_TRUNCATION",
    "Basis",
    "Column",
    "Corpus",
    "Curve",
    "Data",
    "Deviation",
    "Entry",
    "Experts",
    "Formula",
    "InverseWishart",
    "Line",
    "Normalised",
    "Parents",
    "Predictors",
    "Registered",
    "Spectrum",
    "Table",
    "TruncatableInverseGamma",
    "Words",
    "alpha_for_clusters",
    "ar_mixture",
    "autoregress",
    "base_scale",
    "blend",
    "blend_truncation",
    "check_choice",
    "check_count",
    "check_positive",
    "component_mean",
    "component_shift",
    "component_variance",
    "compute_probit_location",
    "concentration",
    "convex_mixture",
    "copula_sticks",
    "cosine_basis",
    "curve_atoms",
    "curve_truncation",
    "ddp",
    "default_truncation",
    "dirichlet_weights",
    "discrete_network",
    "dp_anova",
    "dp_fda",
    "dp_mixture",
    "dp_regression",
    "expected_clusters",
    "feature_scales",
    "finite_mixture",
    "fixed_effects",
    "free_parameters",
    "gated_coords",
    "gated_truncation",
    "gp_fda",
    "gp_regression",
    "grid_experts",
    "grid_scores",
    "hdp_fda",
    "hdp_lda",
    "hdp_mixture",
    "hierarchical_anova",
    "independent_dps",
    "kernel_components",
    "kernel_sbp",
    "kernel_sticks",
    "lda",
    "linear_basis",
    "linear_experts",
    "linear_gaussian_network",
    "linear_predictor",
    "linear_regression",
    "logistic_gp_density",
    "mean_curve",
    "mixing_share",
    "mixture_of_experts",
    "multivariate_components",
    "nested_dp",
    "noise_sd",
    "normal_components",
    "observe",
    "observe_groups",
    "observe_words",
    "own_atoms",
    "poisson_components",
    "polynomial_regression",
    "prepare",
    "prepare_corpus",
    "probit_location",
    "probit_sbp",
    "probit_sticks",
    "random_functions",
    "register",
    "register_cohorts",
    "register_design",
    "register_groups",
    "register_noise_floor",
    "register_orthogonalization",
    "register_predictors",
    "response_spread",
    "robust_scale",
    "shifted_components",
    "softmax_gate",
    "stick_breaking",
    "subject_deviation",
    "table_truncation",
    "topic_truncation",
    "tree_gate",
]
