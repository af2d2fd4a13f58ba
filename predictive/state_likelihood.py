"""The log-likelihood at states of the compiled sampler, computed from the state alone and not from the graph."""

import numpy as np

from stickbreak.compiler.conditionals.generic_model import GenericModelSpec
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.likelihood.spec import SubjectLikelihoodSpec
from stickbreak.compiler.model_spec import GatedModelSpec, ModelSpec, ModelState, broadcast_weights
from stickbreak.compiler.priors.components.subjects import ResidualMixturePrior, SubjectPrior
from stickbreak.compiler.priors.weights.gated import FunctionGatePrior
from stickbreak.compiler.priors.weights.grouped import NestedWeightsPrior
from stickbreak.predictive.batches.gated import GatedBatch, evaluate_gated_rows
from stickbreak.predictive.group_mixtures import MixtureClasses, NormalClasses, SubjectRowInputs
from stickbreak.predictive.row_mixtures import Mixtures
from stickbreak.predictive.scipy_families import get_family_class


def compute_state_log_likelihood(spec: ModelSpec, states: ModelState, rows: np.ndarray) -> np.ndarray:
    """Return states by units: the log-likelihood of each of `rows`, or of each group restricted to those rows."""
    if isinstance(spec, GenericModelSpec):
        return spec.log_likelihood(states, rows)
    if isinstance(spec, GatedModelSpec):
        return _compute_gated_log_likelihood(spec, states, rows)
    (weight_state, atom_state), likelihood, atoms = spec.split_state(states), spec.likelihood, spec.atoms
    weights, y, rng_keys = (
        spec.weights.compute_weights(*weight_state),
        likelihood.y[rows],
        np.zeros(len(states[0]), np.uint64),
    )
    group_index = likelihood.groups.index[rows] if likelihood.groups else np.zeros(1, np.int64)
    if isinstance(atoms, SubjectPrior) and isinstance(likelihood, SubjectLikelihoodSpec):
        table, *_, coefficients, noise_variance, effect_variances = atom_state
        class_coefficients = atoms.class_coefficients.centre + np.split(table, 3, axis=-1)[0]
        sds = noise_variance[:, 1:] ** 0.5, effect_variances[:, 1:] ** 0.5
        inputs = SubjectRowInputs(
            atoms.coefficients.compute_shifts(coefficients, rows), atoms.basis[rows], atoms.loadings[rows]
        )
        classes = NormalClasses(
            broadcast_weights(weights, likelihood), class_coefficients, *sds, likelihood.is_log_scale
        )
        return classes.compute_terms(y, inputs, group_index, likelihood.cohorts, rng_keys)[0].group_log_densities
    class_weights, offsets = weights, np.zeros(1)
    if isinstance(atoms, ResidualMixturePrior):
        (class_table, *_), residual_weight_state, atom_state = atoms.split_state(atom_state)
        weights, offsets = (
            atoms.weights.compute_weights(*residual_weight_state),
            atoms.classes.class_coefficients.centre + class_table[..., 0],
        )
        atoms = atoms.residuals
    elif isinstance(spec.weights, NestedWeightsPrior):
        outer_state, _ = spec.weights.split_state(weight_state)
        class_weights = spec.weights.outer.compute_weights(*outer_state)
    table, shared = atom_state
    components, shifts = get_family_class(likelihood.family)(table), atoms.compute_shifts(shared, rows)
    weights = broadcast_weights(weights, likelihood)
    mixtures = Mixtures(weights, likelihood.slots, components, group_index, shifts, likelihood.is_log_scale)
    if likelihood.is_allocated_by_group:
        return (
            MixtureClasses(class_weights, offsets, mixtures)
            .compute_terms(y, group_index, likelihood.n_units, rng_keys)
            .group_log_densities
        )
    return mixtures.compute_log_density(y)


def _compute_gated_log_likelihood(spec: GatedModelSpec, states: ModelState, rows: np.ndarray) -> np.ndarray:
    (gate_state, (coefficients, *_, variances)), likelihood = spec.split_state(states), spec.likelihood
    variables, rng_keys = spec.get_variables(states), np.zeros(len(states[0]), np.uint64)
    batch = GatedBatch(likelihood, [variables[rv.name] for rv in likelihood.model.free_RVs], rng_keys, None)
    expert_coefficients = spec.atoms.basis_prior.expand_coefficients(coefficients)
    parameters = batch.kernel_parameters._replace(
        expert_coefficients=expert_coefficients, variances=variances[:, 1:].copy()
    )
    if isinstance(spec.weights, FunctionGatePrior):
        gate_coefficients, _, hyperparameters, _ = gate_state
        basis_prior, loadings = spec.weights.basis_prior, likelihood.scores.loadings
        expanded_coefficients = basis_prior.expand_coefficients(gate_coefficients)
        parameters = parameters._replace(
            gate_coefficients=expanded_coefficients
            if loadings is None
            else evaluate_expressions([loadings])[0].T @ expanded_coefficients,
            copula_scales=basis_prior.compute_scales(hyperparameters)[:, 0, : parameters.copula_scales.shape[1]].copy(),
        )
    features, design = (np.ascontiguousarray(table[:, rows]) for table in likelihood.observed_designs)
    return evaluate_gated_rows(likelihood, parameters, (features, design), likelihood.y[rows], rng_keys[:0]).log_density
