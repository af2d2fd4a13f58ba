"""The weights, log density and labels of a density regression, computed per block of rows and per draw."""

from math import log
from typing import NamedTuple

import numpy as np

from stickbreak.kernels.jit.decorators import entry_point, inlined, kernel
from stickbreak.kernels.likelihood.families import ROW_BLOCK_SIZE
from stickbreak.kernels.likelihood.row_mixture import PRUNING_MARGIN, MixtureScratch
from stickbreak.kernels.math.categorical import sample_row_components, update_row_max
from stickbreak.kernels.math.elementary import cast_like, exp_negative, log_positive
from stickbreak.kernels.math.linalg import combine_features
from stickbreak.kernels.math.links import (
    LINK_LOGISTIC,
    LINK_SOFTMAX,
    LOG_INV_SQRT_2PI,
    apply_link,
    compute_expert_log_density,
    compute_inverse_prior_sd,
)


class GatedDraws(NamedTuple):
    """Posterior draws of the parameters of the gates, the copula and the experts, with the link and the gate tree."""

    link: int
    branches: np.ndarray
    gate_coefficients: np.ndarray
    copula_powers: np.ndarray
    copula_scales: np.ndarray
    expert_coefficients: np.ndarray
    variances: np.ndarray


class GatedOutputs(NamedTuple):
    """The output arrays of `evaluate_gated`. `weights` has shape (draws, rows, experts), and must start as zeros."""

    log_density: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


BUFFER_SCORE, BUFFER_FRACTION, BUFFER_COMPLEMENT, BUFFER_INVERSE_SD = range(-4, 0)
MAX_REMAINING_WEIGHT = 1e-20
"""The remaining stick weight that is ignored, unless a row's density is low enough for it to change the result."""


def create_gated_scratch(expert_count: int) -> MixtureScratch:
    """Allocate scratch space. Its `values` hold the weight of each expert and gate, and the four `BUFFER_*` rows."""
    return MixtureScratch.create(2 * expert_count + 3, expert_count, np.float64)


@kernel
def apply_softmax(
    table: np.ndarray, component_count: int, row_max: np.ndarray, row_sum: np.ndarray, row_count: int
) -> None:
    """Replace `table[:component_count, :row_count]` by its softmax over the first axis."""
    for i in range(row_count):
        row_max[i], row_sum[i] = -np.inf, 0.0
    for k in range(component_count):
        update_row_max(row_max, table[k, :row_count])
    for k in range(component_count):
        scores = table[k]
        for i in range(row_count):
            scores[i] = exp_negative(scores[i] - row_max[i])
            row_sum[i] += scores[i]
    for i in range(row_count):
        row_sum[i] = cast_like(row_sum[i], 1.0) / row_sum[i]
    for k in range(component_count):
        scores = table[k]
        for i in range(row_count):
            scores[i] *= row_sum[i]


@inlined
def _compute_gate_weights(
    draws: GatedDraws,
    draw: int,
    features: np.ndarray,
    start: int,
    row_count: int,
    min_weight: float,
    scratch: MixtureScratch,
) -> int:
    """Write the experts' weights to `scratch.values`, and return the number of experts computed.

    A stick stops at the first gate after which every row's remaining weight is below `min_weight`.
    """
    buffers, expert_count = scratch.values, draws.variances.shape[1]
    fraction, complement, inverse_sd = buffers[BUFFER_FRACTION], buffers[BUFFER_COMPLEMENT], buffers[BUFFER_INVERSE_SD]
    for i in range(row_count):
        buffers[expert_count, i] = 1.0
    if draws.copula_scales.shape[1]:
        compute_inverse_prior_sd(features, draws.copula_scales[draw], start, inverse_sd, row_count)
    for gate in range(draws.gate_coefficients.shape[1]):
        scores = buffers[gate if draws.link == LINK_SOFTMAX else BUFFER_SCORE]
        combine_features(features, draws.gate_coefficients[draw, gate], start, scores, row_count)
        for i in range(row_count if draws.copula_scales.shape[1] else 0):
            scores[i] *= inverse_sd[i]
        if draws.link != LINK_SOFTMAX:
            apply_link(draws.link, draws.copula_powers[draw], scores, fraction, complement, row_count)
            parent, first_child, second_child = (
                buffers[expert_count + gate],
                buffers[draws.branches[gate, 0]],
                buffers[draws.branches[gate, 1]],
            )
            continuing_count = 0
            for i in range(row_count):
                first_child[i], second_child[i] = parent[i] * fraction[i], parent[i] * complement[i]
                continuing_count += second_child[i] >= min_weight
            if not continuing_count and draws.link != LINK_LOGISTIC:
                return gate + 1
    if draws.link == LINK_SOFTMAX:
        apply_softmax(buffers, expert_count, scratch.row_max, scratch.row_sum, row_count)
    return expert_count


@inlined
def _accumulate_expert_densities(
    draws: GatedDraws,
    draw: int,
    design: np.ndarray,
    y: np.ndarray,
    start: int,
    used_count: int,
    scratch: MixtureScratch,
) -> None:
    """Write cumulative sums of weight times density to `scratch.scores`, relative to each row's largest density."""
    row_max, row_sum, row_count = scratch.row_max, scratch.row_sum, len(y)
    for i in range(row_count):
        row_max[i], row_sum[i] = -np.inf, 1e-305
    for k in range(used_count):
        scores, buffer = scratch.scores[k], scratch.values[BUFFER_SCORE]
        compute_expert_log_density(
            design, draws.expert_coefficients[draw, k], draws.variances[draw, k], y, start, buffer, scores, row_count
        )
        update_row_max(row_max, scores[:row_count])
    for k in range(used_count):
        scores, weights = scratch.scores[k], scratch.values[k]
        for i in range(row_count):
            row_sum[i] += weights[i] * exp_negative(scores[i] - row_max[i])
            scores[i] = row_sum[i]


@inlined
def _is_remainder_negligible(variances: np.ndarray, log_densities: np.ndarray) -> bool:
    """Return whether `MAX_REMAINING_WEIGHT` on the expert of smallest variance would not change `log_densities`."""
    min_variance, below_bound_count = variances[0], 0
    for variance in variances:
        min_variance = min(min_variance, variance)
    bound = log(MAX_REMAINING_WEIGHT) + LOG_INV_SQRT_2PI - log(min_variance) / 2 + PRUNING_MARGIN
    for i in range(len(log_densities)):
        below_bound_count += log_densities[i] < bound
    return not below_bound_count


@entry_point
def evaluate_gated(
    draws: GatedDraws,
    features: np.ndarray,
    design: np.ndarray,
    y: np.ndarray,
    keys: np.ndarray,
    outputs: GatedOutputs,
    scratch: MixtureScratch,
) -> None:
    """Write the log density of `y` to `outputs`, or the weights if `y` is empty.

    If `keys` holds a random stream key for each draw, also sample the labels.
    """
    for start in range(0, features.shape[1], ROW_BLOCK_SIZE):
        row_count = min(ROW_BLOCK_SIZE, features.shape[1] - start)
        for draw in range(len(draws.variances)):
            out, used_count = outputs.log_density[draw, start : start + row_count], 0
            for min_weight in (MAX_REMAINING_WEIGHT, 0.0):
                used_count = _compute_gate_weights(draws, draw, features, start, row_count, min_weight, scratch)
                _accumulate_expert_densities(
                    draws, draw, design, y[start : start + row_count], start, used_count * (len(y) > 0), scratch
                )
                for i in range(len(out)):
                    out[i] = scratch.row_max[i] + log_positive(scratch.row_sum[i])
                if used_count == len(scratch.scores) or _is_remainder_negligible(draws.variances[draw], out):
                    break
            for i in range(0 if len(y) else row_count):
                for k in range(used_count):
                    outputs.weights[draw, start + i, k] = scratch.values[k, i]
            if len(keys):
                sample_row_components(
                    scratch.scores, scratch.row_sum, scratch.sampled_indices, used_count, row_count, keys[draw], start
                )
                for i in range(row_count):
                    outputs.labels[draw, start + i] = scratch.sampled_indices[i]
