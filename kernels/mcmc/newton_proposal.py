"""Metropolis-Hastings and slice updates of one component of any family, on its conditional given its rows.

The proposal is a Student's t centred on a Newton step, whose Hessian is approximated by outer products of the rows'
gradients: Berndt, Hall, Hall and Hausman (1974), Annals of Economic and Social Measurement 3.
"""

from math import lgamma, log, log1p, pi, sqrt
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.constants import PROPOSAL_COLUMN_COUNT
from stickbreak.kernels.generic import shared_variables
from stickbreak.kernels.generic.component_priors import Bytecode, compute_component_log_prior, update_parameters
from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.likelihood.families import ROW_BLOCK_SIZE
from stickbreak.kernels.math.categorical import pad_to_vector_width
from stickbreak.kernels.math.interpreter import FormulaKernel, run_row_program
from stickbreak.kernels.math.linalg import cholesky, solve_lower, solve_transposed, weighted_dot
from stickbreak.kernels.math.random_variates import sample_gamma, sample_normal
from stickbreak.kernels.math.segments import gather_rows
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.mcmc.slice import make_real_slice_sampler
from stickbreak.kernels.partition.sufficient_statistics import copy_row

PROPOSAL_DEGREES_OF_FREEDOM, FINITE_DIFFERENCE_STEP = 8.0, 1e-6


class ComponentEvaluator(NamedTuple):
    """Scratch state for evaluating a component's log likelihood and its finite-difference gradient.

    Attributes
    ----------
    kernel
        A kernel whose table holds the trial row, followed by one copy per coordinate with that coordinate perturbed.
    batch, log_densities
        The values of a block of data rows, and their log densities under each row of that table.
    proposal
        The Cholesky factor of the proposal's precision, then its centre, then a scratch row.
    scales
        The coordinates' prior standard deviations, their prior precisions, and their slice widths.
    unique_inverse, unique_rows
        If the data have few distinct values, as counts do: each row's index among them, and one row for each of them.
        Otherwise both are empty.
    selected_rows, counts
        The unique rows in use. `counts` holds their multiplicities, a scratch row, and a row of ones.
    """

    kernel: FormulaKernel
    bytecode: Bytecode
    values: np.ndarray
    batch: np.ndarray
    log_densities: np.ndarray
    proposal: np.ndarray
    scales: np.ndarray
    unique_inverse: np.ndarray
    unique_rows: np.ndarray
    selected_rows: np.ndarray
    counts: np.ndarray


@inlined
def _select_unique_rows(evaluator: ComponentEvaluator, rows: np.ndarray) -> int:
    """Write the distinct values among `rows` to `selected_rows`, with their multiplicities, and return their number."""
    unique_count, counts = 0, evaluator.counts
    for k in range(len(evaluator.unique_rows)):
        counts[1, k] = 0.0
    for i in rows:
        counts[1, evaluator.unique_inverse[i]] += 1.0
    for k in range(len(evaluator.unique_rows)):
        evaluator.selected_rows[unique_count], counts[0, unique_count] = evaluator.unique_rows[k], counts[1, k]
        unique_count += counts[1, k] > 0
    return unique_count


@kernel
def compute_trial_log_likelihood(evaluator: ComponentEvaluator, rows: np.ndarray, gradient_size: int) -> float:
    """Return the log likelihood of `rows` under the trial row.

    Add its gradient in the first `gradient_size` coordinates, and the outer products of the rows' gradients, to
    `evaluator.proposal`.
    """
    log_densities, proposal, total = evaluator.log_densities, evaluator.proposal, 0.0
    selected_rows = (
        evaluator.selected_rows[: _select_unique_rows(evaluator, rows)] if len(evaluator.unique_inverse) else rows
    )
    for start in range(0, len(selected_rows), ROW_BLOCK_SIZE):
        size = min(len(selected_rows) - start, ROW_BLOCK_SIZE)
        counts, ones = evaluator.counts[0, :size], evaluator.counts[2]
        gather_rows(evaluator.values, selected_rows[start : start + size], evaluator.batch)
        for k in range(1 + gradient_size):
            buffer = evaluator.kernel.buffers[
                run_row_program(
                    evaluator.kernel, k, evaluator.batch, 0, pad_to_vector_width(size) if size > 3 else size
                )
            ]
            inverse_step = 1 / (FINITE_DIFFERENCE_STEP * evaluator.scales[0, k - 1]) if k else 1.0
            for i in range(size):
                log_densities[k, i] = (buffer[i] - log_densities[0, i]) * inverse_step if k else buffer[i]
        total += weighted_dot(counts, log_densities[0], ones)
        for j in range(gradient_size):
            proposal[gradient_size, j] += weighted_dot(counts, log_densities[1 + j], ones)
            for m in range(j + 1):
                proposal[j, m] += weighted_dot(counts, log_densities[1 + j], log_densities[1 + m])
    return total if total < np.inf else -np.inf


@inlined
def load_trial_row(evaluator: ComponentEvaluator, table: np.ndarray, slot: int) -> None:
    """Copy `table[slot]` to the trial row."""
    for j in range(table.shape[1]):
        evaluator.kernel.table[0, j] = table[slot, j]


@inlined
def store_trial_row(evaluator: ComponentEvaluator, table: np.ndarray, slot: int) -> None:
    """Copy the trial row to `table[slot]`."""
    for j in range(table.shape[1]):
        table[slot, j] = evaluator.kernel.table[0, j]


@kernel
def compute_trial_log_posterior(evaluator: ComponentEvaluator, rows: np.ndarray) -> float:
    """Update the parameters of the trial row, and return its log posterior given `rows`."""
    update_parameters(evaluator.bytecode, evaluator.kernel.table, 0)
    return compute_component_log_prior(evaluator.bytecode, evaluator.kernel.table, 0) + compute_trial_log_likelihood(
        evaluator, rows, 0
    )


@kernel
def fit_newton_proposal(evaluator: ComponentEvaluator, rows: np.ndarray, step_count: int) -> float:
    """Fit the proposal by `step_count` Newton steps, and return the log posterior at the start of the last step.

    The steps start from the trial row and overwrite it. The precision is the sum of the outer products of the rows'
    gradients, which is positive semidefinite, plus the prior precision.
    """
    table, proposal, d, log_prior, log_posterior = (
        evaluator.kernel.table,
        evaluator.proposal,
        evaluator.proposal.shape[1],
        0.0,
        0.0,
    )
    for _ in range(step_count):
        for k in range(d + 1):
            if k:
                copy_row(table, 0, k)
                table[k, PROPOSAL_COLUMN_COUNT + k - 1] += FINITE_DIFFERENCE_STEP * evaluator.scales[0, k - 1]
            update_parameters(evaluator.bytecode, table, k)
            row_log_prior = compute_component_log_prior(evaluator.bytecode, table, k)
            if k:
                proposal[d, k - 1] = (row_log_prior - log_prior) / (FINITE_DIFFERENCE_STEP * evaluator.scales[0, k - 1])
                for m in range(k):
                    proposal[k - 1, m] = evaluator.scales[1, m] * (m == k - 1)
            else:
                log_prior = row_log_prior
        log_posterior = log_prior + compute_trial_log_likelihood(evaluator, rows, d)
        cholesky(proposal[:d], evaluator.scales[1])
        solve_lower(proposal[:d], proposal[d])
        solve_transposed(proposal[:d], proposal[d])
        for j in range(d):
            max_step = 2 * evaluator.scales[0, j]
            table[0, PROPOSAL_COLUMN_COUNT + j] = proposal[d, j] = table[0, PROPOSAL_COLUMN_COUNT + j] + max(
                min(proposal[d, j], max_step), -max_step
            )
    return log_posterior


@kernel
def sample_newton_proposal(evaluator: ComponentEvaluator, rng: Generator) -> None:
    """Draw the trial row's coordinates from the fitted Student's t proposal."""
    proposal, d, scale = (
        evaluator.proposal,
        evaluator.proposal.shape[1],
        sqrt(PROPOSAL_DEGREES_OF_FREEDOM / 2 / sample_gamma(rng, PROPOSAL_DEGREES_OF_FREEDOM / 2)),
    )
    for j in range(d):
        proposal[d + 1, j] = scale * sample_normal(rng)
    solve_transposed(proposal[:d], proposal[d + 1])
    for j in range(d):
        evaluator.kernel.table[0, PROPOSAL_COLUMN_COUNT + j] = proposal[d, j] + proposal[d + 1, j]


@kernel
def compute_proposal_log_density(proposal: np.ndarray, row: np.ndarray) -> float:
    """Return the log density of the coordinates in `row` under `proposal`."""
    d, squared_distance = proposal.shape[1], 0.0
    total = (
        lgamma((PROPOSAL_DEGREES_OF_FREEDOM + d) / 2)
        - lgamma(PROPOSAL_DEGREES_OF_FREEDOM / 2)
        - d / 2 * log(PROPOSAL_DEGREES_OF_FREEDOM * pi)
    )
    for j in range(d):
        whitened = 0.0
        for m in range(j, d):
            whitened += proposal[m, j] * (row[PROPOSAL_COLUMN_COUNT + m] - proposal[d, m])
        squared_distance, total = squared_distance + whitened**2, total + log(proposal[j, j])
    return total - (PROPOSAL_DEGREES_OF_FREEDOM + d) / 2 * log1p(squared_distance / PROPOSAL_DEGREES_OF_FREEDOM)


@kernel
def update_component_by_newton(
    evaluator: ComponentEvaluator, table: np.ndarray, slot: int, rows: np.ndarray, rng: Generator
) -> None:
    """Update `slot` by Metropolis-Hastings, with a proposal from one Newton step."""
    proposal_slot = len(table) - 1
    load_trial_row(evaluator, table, slot)
    log_ratio = -fit_newton_proposal(evaluator, rows, 1)
    sample_newton_proposal(evaluator, rng)
    update_parameters(evaluator.bytecode, evaluator.kernel.table, 0)
    store_trial_row(evaluator, table, proposal_slot)
    log_ratio -= compute_proposal_log_density(evaluator.proposal, table[proposal_slot])
    log_ratio += fit_newton_proposal(evaluator, rows, 1)
    if accept_proposal(rng, log_ratio + compute_proposal_log_density(evaluator.proposal, table[slot])):
        copy_row(table, proposal_slot, slot)


@inlined
def _compute_log_conditional(value: float, evaluator: ComponentEvaluator, rows: np.ndarray, column: int) -> float:
    evaluator.kernel.table[0, column] = value
    return compute_trial_log_posterior(evaluator, rows)


_slice_sample_coordinate = make_real_slice_sampler(_compute_log_conditional)


@kernel
def slice_sample_component(
    evaluator: ComponentEvaluator,
    table: np.ndarray,
    slot: int,
    rows: np.ndarray,
    sweep_counters: np.ndarray,
    rng: Generator,
) -> None:
    """Slice sample each coordinate of `slot`."""
    load_trial_row(evaluator, table, slot)
    for j in range(evaluator.proposal.shape[1]):
        start, width = table[slot, PROPOSAL_COLUMN_COUNT + j], evaluator.scales[2, j] / sqrt(len(rows))
        shared_variables.tune_slice_width(
            evaluator.scales[2],
            j,
            (_slice_sample_coordinate(rng, start, width, (evaluator, rows, PROPOSAL_COLUMN_COUNT + j)) - start) / width,
            sweep_counters,
        )
    store_trial_row(evaluator, table, slot)
