"""Verification of a parsed model spec against the model's log density, `model.logp`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
from pymc.logprob.utils import ParameterValueError
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.tensor.variable import TensorConstant
from scipy.special import softmax

from stickbreak.compiler.conditionals.generic_model import GenericModelSpec
from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.graph.rewriting import has_free_parents, rewrite_expressions
from stickbreak.compiler.likelihood.formula import FormulaLikelihoodSpec
from stickbreak.compiler.likelihood.topics import TopicModelSpec
from stickbreak.compiler.model_spec import GatedModelSpec, ModelSpec, ModelState
from stickbreak.predictive.state_likelihood import compute_state_log_likelihood

AUDIT_POINT_COUNT = 4
MAX_AUDIT_ROWS = 300
TOPIC_AUDIT_SIZE = 3
AUDIT_TOLERANCE = 1e-4
DISTANT_POINT_COUNT, DISTANT_RADIUS, DISTANT_TOLERANCE = 12, 3.0, 1e-2
"""The number of extra states for a model with generic updates, their range in prior sds, and their tolerance."""
MIN_AUDITED_LOG_DENSITY = -15.0

type Point = dict[Variable, Any]


def audit_model(spec: ModelSpec) -> None:
    """Raise `UnsupportedModelError` unless each term of `model.logp` matches that of `spec` up to a constant."""
    rng = np.random.default_rng(0)
    states, points = _stack_states(spec, [spec.sample_initial_state(rng) for _ in range(AUDIT_POINT_COUNT)])
    model, actual = spec.likelihood.model, spec.compute_log_prior(states)
    other_variables = [rv for rv in (*model.basic_RVs, *model.potentials) if rv.name != spec.likelihood.name]
    *prior_terms, likelihood = model.logp([*other_variables, model[spec.likelihood.name]], jacobian=False, sum=False)
    for rv, term in zip(other_variables, prior_terms, strict=True):
        is_constant = rv in model.observed_RVs and not has_free_parents(model, rv)
        if not is_constant and not _matches_up_to_constant(actual[rv.name], term.sum(), points):
            raise _create_audit_error(rv.name)
    rows, data = _audit_likelihood(spec, likelihood, states, points)
    if isinstance(spec, GenericModelSpec):
        _audit_distant_states(spec, likelihood, rows, data, rng)


def _stack_states(spec: ModelSpec, states: Sequence[ModelState]) -> tuple[ModelState, list[Point]]:
    """Return `states` stacked along a leading axis, and each as a point of ``model.logp``."""
    model, stacked = spec.likelihood.model, [np.stack(part) for part in zip(*states, strict=True)]
    variables = {model[name]: values for name, values in spec.get_variables(stacked).items()}
    points = [
        _to_unconstrained_point(model, {rv: values[index] for rv, values in variables.items()})
        for index in range(len(states))
    ]
    return stacked, points


def _audit_likelihood(
    spec: ModelSpec, likelihood: Variable, states: ModelState, points: Sequence[Point]
) -> tuple[np.ndarray, Point]:
    """Compare the pointwise `likelihood` at `points`. Return the rows used, and the data restricted to those rows."""
    n_rows = len(spec.likelihood.y)
    # For a multivariate response, PyTensor solves one linear system per row and component.
    max_rows = MAX_AUDIT_ROWS if spec.likelihood.y.ndim == 1 else MAX_AUDIT_ROWS // 10
    if n_rows > max_rows:
        rows = np.linspace(0, n_rows - 1, max_rows).astype(int)
        data_subset = _subset_data(likelihood, n_rows, rows)
        # Subsetting fails if an unrelated length or integer equals `n_rows`. All rows are then compared.
        with suppress(ValueError, IndexError, AssertionError):
            if _matches_up_to_constant(
                compute_state_log_likelihood(spec, states, rows),
                likelihood,
                [point | data_subset for point in points],
                _get_min_log_density(spec, rows),
            ):
                return rows, data_subset
    if not _matches_up_to_constant(
        compute_state_log_likelihood(spec, states, np.arange(n_rows)),
        likelihood,
        points,
        _get_min_log_density(spec, np.arange(n_rows)),
    ):
        raise _create_audit_error(spec.likelihood.name)
    return np.arange(n_rows), {}


def _audit_distant_states(
    spec: GenericModelSpec, likelihood: Variable, rows: np.ndarray, data: Point, rng: np.random.Generator
) -> None:
    """Compare `likelihood` across the prior's range, where a comparison in the graph may take its other branch.

    PyMC's unoptimized graph loses precision in the tails, so only rows above `MIN_AUDITED_LOG_DENSITY` are compared.
    """
    with np.errstate(all="ignore"):
        candidates = [
            (*spec.weights.sample_initial_state(rng), *spec.atoms.sample_initial_state(rng, DISTANT_RADIUS))
            for _ in range(DISTANT_POINT_COUNT)
        ]
        states, points = _stack_states(spec, candidates)
        for actual, point in zip(compute_state_log_likelihood(spec, states, rows), points, strict=True):
            with suppress(ParameterValueError):
                (expected,) = evaluate_expressions([likelihood], point | data)
                is_compared = np.isfinite(actual + expected) & (np.maximum(actual, expected) > MIN_AUDITED_LOG_DENSITY)
                if (np.abs(actual - expected)[is_compared] > DISTANT_TOLERANCE).any():
                    raise _create_audit_error(spec.likelihood.name)


def audit_topics(spec: TopicModelSpec) -> None:
    """Audit a topic model as `audit_model` does, on a few documents, topics or words of its large tables."""
    rng, model, w, phi = np.random.default_rng(0), spec.model, spec.document_prior, spec.topic_prior
    states = [
        np.stack(part) for part in zip(*(spec.sample_initial_state(rng) for _ in range(AUDIT_POINT_COUNT)), strict=True)
    ]
    (concentrations, eta), n_topics, n_words = (
        spec.compute_concentrations(states),
        spec.n_topics,
        min(spec.n_words, TOPIC_AUDIT_SIZE),
    )

    def check_term(name: str, actual: np.ndarray, tables: dict[str, np.ndarray], data: Point) -> None:
        variables = {model[key]: values for key, values in (spec.get_variables(states) | tables).items()}
        points = [
            _to_unconstrained_point(model, {rv: values[index] for rv, values in variables.items()}) | data
            for index in range(AUDIT_POINT_COUNT)
        ]
        (term,) = model.logp([model[name]], jacobian=False, sum=False)
        if not _matches_up_to_constant(actual, term if name == spec.name else term.sum(), points):
            raise _create_audit_error(name)

    for name, actual in spec.compute_log_prior(states).items():
        check_term(name, actual, {}, {})
    for table, values in ((w, concentrations), (phi, np.repeat(eta[:, None], spec.n_words, axis=1))):
        length = model.dim_lengths.get(model.named_vars_to_dims.get(table.name, [None])[0])
        log_weights = rng.normal(
            size=(AUDIT_POINT_COUNT, table.group_count if length is None else TOPIC_AUDIT_SIZE, values.shape[1])
        )
        data_subset = {} if length is None else {length: np.array(TOPIC_AUDIT_SIZE)}
        check_term(
            table.name,
            table.compute_log_density(values[:, None], log_weights),
            {table.name: table.compute_table(log_weights)},
            data_subset,
        )
    document_logits, topic_logits, observed = (
        rng.normal(size=(AUDIT_POINT_COUNT, TOPIC_AUDIT_SIZE, n_topics)),
        rng.normal(size=(AUDIT_POINT_COUNT, n_topics, n_words)),
        model[spec.name],
    )
    documents, words = np.indices((TOPIC_AUDIT_SIZE, n_words)).reshape(2, -1)
    probabilities = softmax(document_logits, axis=-1) @ softmax(topic_logits, axis=-1)
    data = {observed.owner.inputs[3]: documents, model.rvs_to_values[observed]: words}
    check_term(
        spec.name,
        np.log(probabilities[:, documents, words]),
        {w.name: w.compute_table(document_logits), phi.name: phi.compute_table(topic_logits)},
        data,
    )


def _to_unconstrained_point(model: pm.Model, values: Point) -> Point:
    """Transform `values` of the free variables to the unconstrained scale that `model.logp` takes."""
    transforms = model.rvs_to_transforms
    expressions = [transforms[rv].forward(rv, *rv.owner.inputs) if transforms[rv] else rv for rv in values]
    transformed = evaluate_expressions(rewrite_expressions(model, expressions), values)
    return dict(zip((model.rvs_to_values[rv] for rv in values), transformed, strict=True))


def _get_min_log_density(spec: ModelSpec, rows: np.ndarray) -> Any:
    """Return the log density below which PyMC's value at `rows` is inaccurate.

    PyMC computes a mixture's upper tail as ``1 - cdf``, which loses small values. A gate's weight may round to zero.
    """
    likelihood = spec.likelihood
    if isinstance(likelihood, FormulaLikelihoodSpec):
        return np.where(likelihood.censoring_sides[rows] != 0, MIN_AUDITED_LOG_DENSITY, -np.inf)
    return -600.0 if isinstance(spec, GatedModelSpec) else -np.inf


def _matches_up_to_constant(
    actual: np.ndarray, term: Variable, points: Sequence[Point], min_log_density: Any = -np.inf
) -> bool:
    """Return whether `actual` minus `term` is constant across `points`, ignoring values below `min_log_density`."""
    try:
        with np.errstate(all="ignore"):
            expected = np.stack([evaluate_expressions([term], point)[0] for point in points])
    except ParameterValueError:
        return False
    if (
        actual.shape != expected.shape
        or not np.isfinite(expected := np.where(actual < min_log_density, actual, expected)).all()
    ):
        return False
    differences = actual - expected
    return bool(np.all(np.abs(differences - differences[0]) <= AUDIT_TOLERANCE * (1 + np.ptp(expected, axis=0))))


def _subset_data(term: Variable, n_rows: int, rows: np.ndarray) -> Point:
    """Return the inputs of `term` restricted to `rows`: arrays with an axis of length `n_rows`, and row counts."""
    inputs = [leaf for leaf in graph_inputs([term]) if isinstance(leaf, TensorConstant | TensorSharedVariable)]
    data = {}
    for variable, value in zip(inputs, evaluate_expressions(inputs), strict=True):
        if n_rows in value.shape:
            data[variable] = np.take(value, rows, axis=value.shape.index(n_rows))
        elif value.dtype == np.int64 and value.size <= 3:
            data[variable] = np.where(value == n_rows, len(rows), value)
    return data


def _create_audit_error(name: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"the audit found that the log density of {name!r} is not finite, or differs from the parsed density"
    )
