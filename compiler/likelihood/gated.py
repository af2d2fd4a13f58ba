"""Likelihoods whose weights or component means are functions of the predictors."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import infer_shapes, vectorize_expressions
from stickbreak.compiler.graph.indexing import drop_leading_axes
from stickbreak.compiler.graph.linear_terms import LinearPredictor, split_linear
from stickbreak.compiler.graph.queries import find_parents, get_core_op, split_terms, unwrap_identity_ops
from stickbreak.compiler.likelihood.families import (
    NORMAL,
)
from stickbreak.compiler.likelihood.spec import DrawEvaluator, LikelihoodSpec
from stickbreak.kernels.math.links import LINK_COPULA, LINK_EXPONENTIAL, LINK_LOGISTIC, LINK_PROBIT, LINK_SOFTMAX
from stickbreak.models.blocks.gates import (
    CopulaSticks,
    KernelSticks,
    ProbitSticks,
    SoftmaxGate,
    TreeGate,
    build_tree_children,
    normalize_length,
)
from stickbreak.models.blocks.random_functions import Normalised, Spectrum
from stickbreak.models.blocks.stick_breaking import BreakSticks

LINK_BY_OP = {
    ProbitSticks: LINK_PROBIT,
    CopulaSticks: LINK_COPULA,
    TreeGate: LINK_LOGISTIC,
    KernelSticks: LINK_EXPONENTIAL,
    SoftmaxGate: LINK_SOFTMAX,
}


@dataclass(frozen=True)
class GatedLikelihoodSpec(LikelihoodSpec):
    """``y_i ~ sum_k weights_ik Normal(means_ik, sd_k^2)``, where `link` maps `scores` to the weights.

    Attributes
    ----------
    alpha
        The concentration of the copula link.
    feature_scales
        The features' prior scales if the scores are divided by their prior standard deviation, else empty.
    """

    link: int
    scores: LinearPredictor
    alpha: Variable
    feature_scales: Variable
    means: LinearPredictor

    @property
    def n_gates(self) -> int:
        """The number of scores at each row."""
        return self.n_components - (self.link != LINK_SOFTMAX)

    @property
    def is_stick_breaking(self) -> bool:
        """Whether the gates form a truncated stick-breaking process."""
        return self.link not in (LINK_LOGISTIC, LINK_SOFTMAX)

    def build_branches(self) -> np.ndarray:
        """Return each gate's two children: an expert's index, or `n_components` plus the index of a later gate."""
        component_count = self.n_components
        if self.link == LINK_LOGISTIC:
            return build_tree_children(component_count)
        return np.column_stack(
            [
                np.arange(component_count - 1),
                np.append(np.arange(component_count + 1, 2 * component_count - 1), component_count - 1)[
                    : component_count - 1
                ],
            ]
        )

    def list_row_terms(self) -> list[Variable]:
        return [*self.scores.features, *self.means.features]

    @cached_property
    def observed_designs(self) -> tuple[np.ndarray, np.ndarray]:
        """The design matrices of the gates and of the experts at the observed rows."""
        return self.scores.compute_design(len(self.y), {}), self.means.compute_design(len(self.y), {})

    @cached_property
    def parameter_evaluator(self) -> DrawEvaluator:
        """A function from draws to the sd, `alpha`, `feature_scales`, and the coefficients of `scores` and `means`."""
        parameters = [self.parameters["sd"], self.alpha, self.feature_scales]
        return vectorize_expressions(
            [*parameters, *self.scores.get_loaded_coefficients(), *self.means.get_loaded_coefficients()],
            self.model.free_RVs,
        )


def is_gated(weights: Variable | None, component: Variable, free_rvs: Collection[Variable]) -> bool:
    """Return whether `component` is normal with gated weights, per-component regressions or a random function mean."""
    op = component.owner.op
    if getattr(op, "name", None) != "normal":
        return False
    mean = op.dist_params(component.owner)[0]
    if weights is None:
        return any(isinstance(get_core_op(ancestor), Spectrum) for ancestor in ancestors([mean], blockers=free_rvs))
    if type(get_core_op(unwrap_identity_ops(weights))) in LINK_BY_OP:
        return True
    return (
        unwrap_identity_ops(weights).ndim == 1
        and mean.ndim == 2
        and not all(any(term.type.broadcastable) for term in split_terms(mean))
    )


def parse_gated_likelihood(
    model: pm.Model, name: str, y: np.ndarray, is_log_scale: bool, weights: Variable | None, component: Variable
) -> GatedLikelihoodSpec:
    """Parse a likelihood whose `weights` and `component` satisfy `is_gated`."""
    free_rvs, parameters = model.free_RVs, component.owner.op.dist_params(component.owner)
    mean, sd = (
        pt.atleast_Nd(parameter if weights is not None else parameter[..., None], n=2) for parameter in parameters
    )
    weights = pt.ones((1,)) if weights is None else unwrap_identity_ops(weights)
    ((*_, component_count),), op = infer_shapes([weights]), get_core_op(weights)
    link, alpha, feature_scales = LINK_BY_OP.get(type(op), LINK_SOFTMAX), pt.ones(()), pt.zeros(0)
    if isinstance(op, BreakSticks):
        link, scores = LINK_EXPONENTIAL, pt.log(weights.owner.inputs[0])[None]
    else:
        scores = weights.owner.inputs[0] if type(op) in LINK_BY_OP else pt.log(weights)[None]
    if y.ndim != 1 or scores.ndim != 2:
        raise UnsupportedModelError(f"{name!r} does not have one observation, and one set of weights, in each row")
    if isinstance(op, KernelSticks) and find_parents(scores, free_rvs):
        raise UnsupportedModelError(f"the kernels of {name!r} are evaluated at random predictors")
    if isinstance(op, CopulaSticks):
        alpha = weights.owner.inputs[1]
    if isinstance(get_core_op(scores), Normalised):
        scores, _, feature_scales = scores.owner.inputs
    return GatedLikelihoodSpec(
        model=model,
        name=name,
        y=y,
        is_log_scale=is_log_scale,
        family=NORMAL,
        weights=weights,
        slots=np.arange(component_count)[None],
        parameters={"sd": drop_leading_axes(sd, 1, f"the sd of {name!r}")},
        shift_terms=[],
        n_components=component_count,
        groups=None,
        link=link,
        scores=_expand_log_kernel(*weights.owner.inputs)
        if isinstance(op, KernelSticks)
        else split_linear(scores, free_rvs, f"the gates of {name!r}"),
        alpha=alpha,
        feature_scales=feature_scales,
        means=split_linear(mean, free_rvs, f"the mean of {name!r}"),
    )


def _expand_log_kernel(
    x: Variable, heights: Variable, centres: Variable, widths: Variable, relevance: Variable
) -> LinearPredictor:
    """Return the log of a Gaussian kernel as a quadratic polynomial in the predictors `x`."""
    precisions = (normalize_length(relevance)[:, None] / widths) ** 2
    intercept = pt.log(heights) - (precisions * centres.T**2).sum(axis=0) / 2
    return LinearPredictor([pt.ones((1, 1)), x, x**2], [intercept[None], precisions * centres.T, -precisions / 2])
