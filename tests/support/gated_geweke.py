"""The joint-distribution test of `geweke` for density regressions, whose sampler state has no labels."""

import numpy as np

from stickbreak import sampling
from stickbreak.compiler.priors.weights.gated import LAPLACE_MOVE, KernelGatePrior
from stickbreak.kernels.sweep import Trace
from stickbreak.kernels.weights.gated.tree import DEPTH_DEFAULT
from stickbreak.predictive.batches.base import BatchQuery
from stickbreak.predictive.batches.gated import GatedBatch
from stickbreak.sampling.chains.gated import GatedChain
from support.geweke import compute_paired_z_scores
from support.prior_sampling import sample_prior
from support.state_conversion import PriorDraws, sample_categories

GEWEKE_ITERATIONS, GATED_SWEEPS_PER_ITERATION = 3, 5


def compute_z_scores(model, replicate_count, *, moves=True, modify_chain=None):
    """Return the z-scores of `geweke.compute_z_scores` for the density regression `model`.

    The default stick depth is reduced to two gates, so that most sweeps have frozen rows. `modify_chain`, if given, is
    applied to the chain before sampling.
    """
    rng, plan = np.random.default_rng(1), sampling.plan(model)
    assert plan.engine == "gibbs", plan.reason
    spec, chain = plan.spec, GatedChain(plan.spec, plan.moves if moves else (), 0, rng)
    chain.sampler = chain.sampler._replace(hyperparameter_step_rate=2.0 * bool(len(chain.sampler.step_sizes)))
    if LAPLACE_MOVE in plan.moves and moves:
        chain.advance(Trace(np.empty((0, 0)), np.empty((0, 0), np.int32)), -100, 0, 1)  # Adapt on other data.
        assert chain.sampler.weights.laplace.information.any()
    chain.sampler.step_sizes[:] = 0.7
    if spec.likelihood.is_stick_breaking:
        chain.sampler.clusters.depths[DEPTH_DEFAULT] = 2
    if modify_chain:
        modify_chain(chain)
    values = sample_prior(model, replicate_count, rng).values()
    states = build_gated_states(spec, PriorDraws(zip((rv.name for rv in model.free_RVs), values, strict=True)), rng)
    trace = Trace(
        np.empty((replicate_count, sum(array.size for array in chain.state))), np.empty((replicate_count, 0), np.int32)
    )
    for iteration in range(GEWEKE_ITERATIONS):
        y = simulate_response(spec, states, rng)
        if iteration == 0:
            initial = compute_test_statistics(spec, states, y)
        for index in range(replicate_count):
            chain.set_state([array[index] for array in states])
            chain.atoms.y[: y.shape[1]] = y[index]
            chain.advance(
                Trace(trace.states[index : index + 1], trace.labels[index : index + 1]),
                0,
                GATED_SWEEPS_PER_ITERATION,
                GATED_SWEEPS_PER_ITERATION,
            )
        states = chain.unpack_states(trace.states.copy())
    final = compute_test_statistics(spec, states, y)
    return {
        name: z_score for key in initial for name, z_score in compute_paired_z_scores(key, initial[key], final[key])
    }


def build_gated_states(spec, draws, rng):
    """Convert the prior `draws` to sampler states."""
    gates, experts, alpha = spec.weights, spec.atoms, draws.get_flattened(spec.weights.alpha.name)
    if isinstance(gates, KernelGatePrior):
        heights, *kernel_parameters = (draws[name] for name in gates.names)
        width, centres, relevance = kernel_parameters or (
            np.ones_like(heights),
            np.empty((*heights.shape, 0)),
            heights[:, :0],
        )
        # Where a height has rounded to one, redraw the excess of -log(1 - height), which is again exponential.
        excess = rng.exponential(1 / (gates.alpha_factor * alpha), heights.shape)
        depths = np.where(heights > 1 - 2**-40, 40 * np.log(2) + excess, -np.log1p(-np.minimum(heights, 1 - 2**-40)))
        gate_states = np.dstack([depths, np.log(width), centres]), relevance
    else:
        gate_states = build_function_states(gates.basis_prior, draws)
    return [
        *gate_states,
        alpha,
        *build_function_states(experts.basis_prior, draws),
        draws.compute_variances(experts.variances),
    ]


def build_function_states(prior, draws):
    draw_count = len(draws.get_flattened(None))
    hyperparameters = np.hstack(
        [np.empty((draw_count, 0)), *(draws.get_flattened(variable.name) for variable in prior.hyperparameter_slices)]
    )
    centres, values = (
        np.tile(prior.centre_prior[0], (draw_count, 1)),
        np.empty((draw_count, prior.unit_count, len(prior.random_features))),
    )
    for variable in prior.centre_slices:
        centres[:, variable.state_slice] = draws.get_flattened(variable.name)
    for variable in prior.coefficient_slices:
        scales = (
            prior.compute_scales(hyperparameters)[..., variable.state_slice]
            if variable.name in prior.whitened_names
            else 1.0
        )
        values[..., variable.state_slice] = draws[variable.name].reshape(draw_count, prior.unit_count, -1) * scales
    return values, centres, hyperparameters


def evaluate_experts(spec, states):
    """Return the model graph's weights, means and variances at the observed rows, shaped (state, row, expert)."""
    variables = spec.get_variables(states)
    draws = [variables[rv.name] for rv in spec.likelihood.model.free_RVs]
    batch = GatedBatch(spec.likelihood, draws, np.zeros(len(states[0]), np.uint64), None)
    means = (batch.kernel_parameters.expert_coefficients @ spec.likelihood.observed_designs[1]).mT
    return np.broadcast_arrays(batch.compute_weights(BatchQuery()), means, batch.kernel_parameters.variances[:, None])


def simulate_response(spec, states, rng):
    weights, means, variances = evaluate_experts(spec, states)
    labels = sample_categories(weights, rng)[..., None]
    return np.take_along_axis(rng.normal(means, np.sqrt(variances)), labels, axis=-1)[..., 0]


def compute_test_statistics(spec, states, y):
    weights, means, variances = evaluate_experts(spec, states)
    squared_residuals = (y[..., None] - means) ** 2 / variances
    joint_density = weights * np.exp(-squared_residuals / 2) / np.sqrt(variances) + 1e-300
    probabilities = joint_density / joint_density.sum(axis=-1, keepdims=True)
    statistics = {
        "log-likelihood": np.log(joint_density.sum(axis=-1)).sum(axis=1),
        "discrepancy": (probabilities * squared_residuals).sum(axis=(1, 2)),
        "allocated weight": (probabilities * weights).sum(axis=(1, 2)),
        "mean label": probabilities.sum(axis=1) @ np.arange(weights.shape[-1]),
        "co-clustering": (probabilities[:, 0] * probabilities[:, 1]).sum(axis=-1),
        "last component count": probabilities[..., -1].sum(axis=1),
        "first weight": weights[:, 0, 0],
        "change in weight": weights[:, 0, 0] - weights[:, -1, 0],
    }
    for name, values in spec.get_variables(states).items():
        flat = values.reshape(len(values), -1)
        statistics |= {f"{name}[{j}]": flat[:, j] for j in {0, min(1, flat.shape[1] - 1), flat.shape[1] - 1}}
        statistics[f"squared norm of {name}"] = np.square(flat).sum(axis=1)
    return statistics
