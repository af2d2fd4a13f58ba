"""Every builder, with the question that it answers and an example of data for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Entry:
    """A builder's question, a bundled data set with the columns for its arguments, and a plot of ``posterior``."""

    question: str
    data: str
    columns: Mapping[str, list[str]]
    plot: str
    required: Mapping[str, Any] = field(default_factory=dict)

    def arguments(self, table: Any) -> dict[str, Any]:
        """Return the builder's arguments, with its columns selected from `table`."""
        return {key: table[names if key == "X" else names[0]] for key, names in self.columns.items()} | dict(
            self.required
        )


_GALAXIES = "galaxies", {"y": ["velocity"]}, "plot_density"
_WAGES = "wages", {"y": ["wage"], "X": ["education", "experience"]}, "plot_density"
_CHILDREN = "reaction_times", {"y": ["reaction_time"], "group": ["child"]}
_CHICKS = {"y": ["weight"], "time": ["day"], "group": ["chick"]}
_DOSES = "liver_dose", {"y": ["alt"], "group": ["dose_level"]}, "plot_groups"
_CRASH = "mcycle", {"y": ["acceleration"], "X": ["time"]}
_ENGINE = "ethanol", {"y": ["equivalence_ratio"], "X": ["nox"]}, "plot_conditional_density"
_SPEECHES = "state_of_the_union", {"corpus": ["text"]}, "plot_topics"

CATALOGUE = {
    "dp_mixture": Entry("What is the density of some columns, or of counts, and which rows cluster?", *_GALAXIES),
    "finite_mixture": Entry("How well does a fixed number of components do?", *_GALAXIES, {"components": 3}),
    "dp_regression": Entry("What are the slopes, if residuals may be heavy-tailed, skewed or multimodal?", *_WAGES),
    "linear_regression": Entry("What are the slopes, if residuals are normal or Student's t?", *_WAGES),
    "dp_anova": Entry("Do subjects fall into classes with different means?", *_CHILDREN, "plot_classes"),
    "hierarchical_anova": Entry("How far apart are subjects, if their means are normal?", *_CHILDREN, "plot_density"),
    "dp_fda": Entry("Which subjects' curves cluster?", "chick_weight", _CHICKS, "plot_classes"),
    "hdp_fda": Entry(
        "Do cohorts differ in their clusters of curves?", "chick_weight", _CHICKS | {"cohort": ["diet"]}, "plot_classes"
    ),
    "gp_fda": Entry("How do curves vary, if they do not cluster?", "chick_weight", _CHICKS, "plot_prediction"),
    "hdp_mixture": Entry("What is each group's density, and which components do groups share?", *_DOSES),
    "independent_dps": Entry("What is each group's density, from its own rows alone?", *_DOSES),
    "nested_dp": Entry("Which groups have the same distribution?", *_DOSES),
    "convex_mixture": Entry("How much of the groups' densities is common to all?", *_DOSES),
    "ar_mixture": Entry(
        "How does a density differ between the observed periods or doses?",
        *("liver_dose", {"y": ["alt"], "time": ["dose_level"]}, "plot_groups"),
    ),
    "probit_sbp": Entry("How does the whole distribution change with the predictors?", *_CRASH, "plot_centiles"),
    "kernel_sbp": Entry("How does it change, if each regression's weight decays away from its centre?", *_ENGINE),
    "ddp": Entry("Which regression lines run through the data, and with what weights?", *_ENGINE),
    "mixture_of_experts": Entry("Which of a few linear regressions applies in each region?", *_CRASH, "plot_experts"),
    "gp_regression": Entry("What is the smooth mean, if noise is normal and homoscedastic?", *_CRASH, "plot_curve"),
    "logistic_gp_density": Entry("What is the conditional density, if its logarithm is smooth?", *_ENGINE),
    "lda": Entry("What are some documents about, in a fixed number of topics?", *_SPEECHES, {"topics": 10}),
    "hdp_lda": Entry("What are they about, and how many topics are needed?", *_SPEECHES),
}

SUBJECT_MODELS = "hierarchical_anova", "dp_anova", "gp_fda", "dp_fda", "hdp_fda"
CLASS_MODELS = "dp_anova", "dp_fda", "hdp_fda", "nested_dp"
EXPERT_MODELS = "mixture_of_experts", "ddp", "kernel_sbp", "probit_sbp"
DENSITY_REGRESSIONS = "gp_regression", "logistic_gp_density", *EXPERT_MODELS
"""The families: models of subjects, those that cluster whole subjects or groups, and the density regressions."""

FOR_TEACHING = {
    "polynomial_regression": "What is the posterior of a curve, where that is known exactly?",
    "discrete_network": "What are the conditional probabilities in a given graph of categories?",
    "linear_gaussian_network": "What are the weights, and the joint normal, in a given graph of numbers?",
}
"""The builders that the lessons use, and that the command line does not accept."""
