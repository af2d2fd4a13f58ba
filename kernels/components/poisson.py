"""Conjugate Gibbs updates of Poisson components, whose rates have a mixture of gamma priors.

Given a level of the mixture and `count` rows, a rate is `Gamma(shape + response_sum, rate + count)`. The level is
sampled first, with the rate marginalized. This is the component step of the blocked Gibbs sampler. Ishwaran and James
(2001), JASA 96, 161-173.
"""

from math import lgamma, log
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components import interface as atoms
from stickbreak.kernels.jit.decorators import implements, inlined
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN, PoissonKernel
from stickbreak.kernels.math.random_variates import log_sum_exp, sample_categorical, sample_gamma
from stickbreak.kernels.partition.state import SLOTS_OCCUPIED, SLOTS_REQUIRED_EMPTY, Clusters, get_slot_list
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT, compute_mean


class PoissonBlock(NamedTuple):
    """The state and prior of a `PoissonPrior`. Row 0 of `levels` holds log probabilities, and row 1 is scratch."""

    kernel: PoissonKernel
    values: np.ndarray
    shared: np.ndarray
    shapes: np.ndarray
    rates: np.ndarray
    levels: np.ndarray


@inlined
def _get_slot_statistics(moments: np.ndarray, slot: int) -> tuple[float, float]:
    return moments[slot, MOMENTS_COUNT], np.rint(moments[slot, MOMENTS_COUNT] * compute_mean(moments, slot, 0, 1))


@inlined
def _score_levels(block: PoissonBlock, prior_index: int, count: float, response_sum: float) -> None:
    scores = block.levels[1]
    for level in range(len(scores)):
        shape, rate = block.shapes[prior_index, level], block.rates[prior_index, level]
        scores[level] = block.levels[0, level]
        if count:
            scores[level] += (
                shape * log(rate)
                - lgamma(shape)
                + lgamma(shape + response_sum)
                - (shape + response_sum) * log(rate + count)
            )


@implements(atoms.get_dimension, PoissonBlock, inline=True)
def _get_dimension(block: PoissonBlock) -> int:
    return 1


@implements(atoms.compute_log_evidence, PoissonBlock)
def _compute_log_evidence(
    block: PoissonBlock, moments: np.ndarray, slot: int, prior_index: int, rng: Generator
) -> float:
    count, response_sum = _get_slot_statistics(moments, slot)
    _score_levels(block, prior_index, count, response_sum)
    return log_sum_exp(block.levels[1])


@implements(atoms.fit_proposal, PoissonBlock, inline=True)
def _fit_proposal(block: PoissonBlock, moments: np.ndarray, slot: int, rng: Generator) -> None:
    count, response_sum = _get_slot_statistics(moments, slot)
    block.kernel.table[slot, COMPONENT_MEAN] = (response_sum + 0.5) / count


@implements(atoms.update_atoms, PoissonBlock)
def _update_atoms(block: PoissonBlock, clusters: Clusters, rng: Generator) -> None:
    for list_index in (SLOTS_OCCUPIED, SLOTS_REQUIRED_EMPTY):
        for slot in get_slot_list(clusters, list_index):
            count, response_sum = _get_slot_statistics(clusters.moments, slot)
            _score_levels(block, slot, count, response_sum)
            level = sample_categorical(rng, block.levels[1])
            shape, rate = block.shapes[slot, level] + response_sum, block.rates[slot, level] + count
            block.kernel.table[slot, COMPONENT_MEAN] = sample_gamma(rng, shape) / rate
