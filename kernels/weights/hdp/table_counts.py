"""The concentration and table counts of groups whose Dirichlet weights are marginalized.

In the Chinese restaurant franchise, a group's units in one component are partitioned into tables, and the global
weights depend on the labels only through the table counts. These are sampled as in the direct assignment scheme of Teh,
Jordan, Beal and Blei (2006), JASA 101, 1566-1581, section 5.3.
"""

from math import lgamma, log
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import kernel
from stickbreak.kernels.math.counter_rng import get_stream_uniform, sample_stream_key
from stickbreak.kernels.math.random_variates import MIN_GAMMA_VARIATE
from stickbreak.kernels.mcmc.hyperparameters import compute_log_hyperprior
from stickbreak.kernels.mcmc.slice import make_positive_slice_sampler


class GroupCounts(NamedTuple):
    """Unit counts by slot and group. Those of `slot` are `counts[starts[slot] : stops[slot]]`; zeros may be omitted.

    `sizes` holds each group's total.
    """

    counts: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    sizes: np.ndarray


@kernel
def sum_log_rising_factorials(concentration: float, counts: np.ndarray) -> float:
    """Return the sum of `lgamma(concentration + count) - lgamma(concentration)` over `counts`."""
    concentration = max(concentration, MIN_GAMMA_VARIATE)
    total, product, lgamma_count = 0.0, 1.0, 0
    for count in counts:
        if count > 4 or concentration > 1e10:
            total, lgamma_count = total + lgamma(concentration + count), lgamma_count + 1
        else:
            for k in range(count):
                product *= concentration + k
            if not 1e-150 < product < 1e150:
                total, product = total + log(product), 1.0
    return total + log(product) - lgamma_count * lgamma(concentration)


@kernel
def _compute_alpha_log_density(
    alpha: float,
    prior: np.ndarray,
    group_counts: GroupCounts,
    weights: np.ndarray,
    total_weight: float,
    slots: np.ndarray,
) -> float:
    """Return the log conditional density of `alpha`, with the groups' weights marginalized.

    The Dirichlet concentration parameter of a slot is `alpha * weights[slot]`, and `weights` sums to `total_weight`.
    """
    total = compute_log_hyperprior(alpha, prior) - sum_log_rising_factorials(alpha * total_weight, group_counts.sizes)
    for slot in slots:
        total += sum_log_rising_factorials(
            alpha * weights[slot], group_counts.counts[group_counts.starts[slot] : group_counts.stops[slot]]
        )
    return total


slice_sample_concentration = make_positive_slice_sampler(_compute_alpha_log_density)


@kernel
def sample_slot_table_count(group_counts: GroupCounts, slot: int, concentration: float, rng: Generator) -> int:
    """Sample the number of tables of `slot`, summed over groups, by simulating each Chinese restaurant process."""
    key, stream_offset, table_count = sample_stream_key(rng), 0, 0
    for count in group_counts.counts[group_counts.starts[slot] : group_counts.stops[slot]]:
        table_count += count > 0
        for previous_count in range(1, count):
            table_count += (
                get_stream_uniform(key, stream_offset + previous_count) * (concentration + previous_count)
                < concentration
            )
        stream_offset += count
    return table_count
