"""Geweke (2004) tests: every sweep preserves the joint distribution of parameters and data."""

import numba
import numpy as np
import pytest

from stickbreak import models, sampling
from stickbreak.kernels.linear.coefficient_priors import refresh_scales
from stickbreak.kernels.mcmc.hmc import run_hmc_step
from stickbreak.sampling.chains.gated import GatedChain
from support import gated_geweke
from support.assertions import find_failing_z_scores
from support.geweke import compute_paired_z_scores, compute_z_scores
from support.model_cases import EXTRA_CASES, GATED_CASES, MIXTURE_CASES, create_gated_case

pytestmark = pytest.mark.slow

REPLICATES = [2_500, pytest.param(40_000, marks=pytest.mark.calibration)]


def find_failures(z_scores):
    assert len(z_scores) >= 8
    return find_failing_z_scores(z_scores)


@pytest.mark.parametrize("name", MIXTURE_CASES)
@pytest.mark.parametrize("replicates", REPLICATES)
def test_a_sweep_preserves_the_joint_distribution(name, replicates):
    assert find_failures(compute_z_scores(MIXTURE_CASES[name](), replicates)) == {}


@pytest.mark.parametrize(
    "name", ["pitman_yor", "different_priors", "ar_shared", "nested_fresh", "nested_shared", "fda_cohorts"]
)
@pytest.mark.parametrize("replicates", REPLICATES)
def test_blocked_gibbs_without_moves_is_invariant(name, replicates):
    assert find_failures(compute_z_scores(MIXTURE_CASES[name](), replicates, moves=False)) == {}


@pytest.mark.parametrize("name", EXTRA_CASES)
@pytest.mark.parametrize("replicates", REPLICATES)
def test_other_pairings_of_weights_and_components_are_invariant(name, replicates):
    assert find_failures(compute_z_scores(EXTRA_CASES[name](), replicates)) == {}


@pytest.mark.parametrize("name", GATED_CASES)
@pytest.mark.parametrize("replicates", REPLICATES)
def test_density_regressions_are_invariant(name, replicates):
    assert find_failures(gated_geweke.compute_z_scores(GATED_CASES[name](), replicates)) == {}


def test_collapsed_reassignment_alone_is_invariant():
    """The allocation step that follows would mask a fault, so `min_weight` leaves it no candidates."""

    def disable_other_moves(chain):
        clusters, moves = chain.sampler.clusters, chain.sampler.moves
        changes = {
            "clusters": clusters._replace(min_weight=2.0),
            "moves": moves._replace(attempt_count=0, group_move_count=10),
        }
        chain.sampler = chain.sampler._replace(**changes)

    assert (
        find_failures(compute_z_scores(MIXTURE_CASES["fda_spike_slab"](), 8_000, modify_chain=disable_other_moves))
        == {}
    )


def test_repeated_leaf_swaps_are_invariant():
    """Several swaps follow each gate update, which could otherwise mask a fault."""

    def raise_swap_rate(chain):
        chain.sampler = chain.sampler._replace(leaf_swap_rate=12.0)

    assert (
        find_failures(gated_geweke.compute_z_scores(GATED_CASES["tree"](), 20_000, modify_chain=raise_swap_rate)) == {}
    )


@pytest.mark.parametrize("row_threshold", [0.0, np.inf])
@pytest.mark.parametrize("name", ["probit_gp", "copula"])
def test_each_gate_update_alone_is_invariant(name, row_threshold):
    def set_row_threshold(chain):
        chain.sampler = chain.sampler._replace(weights=chain.sampler.weights._replace(hmc_row_threshold=row_threshold))

    assert (
        find_failures(gated_geweke.compute_z_scores(GATED_CASES[name](), 1_500, modify_chain=set_row_threshold)) == {}
    )


REJECTION_CASES = {name: GATED_CASES[name] for name in ("copula", "probit_gp", "kernel", "softmax")}
REJECTION_CASES["many_waves"] = create_gated_case(models.logistic_gp_density, 1, points=13)


@pytest.mark.parametrize("name", REJECTION_CASES)
def test_rejected_proposals_restore_the_state(name):
    """The step sizes are so large that most of the consecutive proposals are rejected."""

    def enlarge_steps(chain):
        chain.sampler = chain.sampler._replace(hyperparameter_step_rate=20.0)
        chain.sampler.step_sizes[:] = 3.0

    assert (
        find_failures(gated_geweke.compute_z_scores(REJECTION_CASES[name](), 1_500, modify_chain=enlarge_steps)) == {}
    )


@numba.njit
def run_hmc_transitions(gates, gate_tree, starts, rng):
    """Run one HMC transition from each row of `starts` (whitened), with no data and at most two leapfrog steps."""
    block, ends = gates.coefficient_block, starts.copy()
    refresh_scales(block)
    for index in range(len(starts)):
        block.coefficients[0] = block.centres + block.scales[0] * starts[index]
        if run_hmc_step(gates, gate_tree, 0, 0, 0.5, 1, 0.0, rng):
            ends[index] = (block.coefficients[0] - block.centres) / block.scales[0]
    return ends


def test_short_hmc_trajectories_preserve_the_prior():
    """Over the random trajectory lengths of a sweep, the errors of a wrong leapfrog step would cancel."""
    rng = np.random.default_rng(1)
    sampler = GatedChain(sampling.plan(GATED_CASES["probit_gp"]()).spec, (), 0, rng).sampler
    starts = rng.normal(size=(40_000, len(sampler.weights.coefficient_block.centres)))
    ends = run_hmc_transitions(sampler.weights, sampler.clusters, starts, rng)
    assert find_failing_z_scores(dict(compute_paired_z_scores("size", *np.square([starts, ends]).sum(axis=-1)))) == {}
    assert np.mean(ends != starts) > 0.5


def scale_in_place(array, factor):
    array *= factor


FAULTS = {
    "known_variance": lambda chain: scale_in_place(chain.sampler.weights.shapes[:, 3], 1.5),
    "pitman_yor": lambda chain: scale_in_place(chain.atoms.prior[:, 1], 1.2),
    "shared_tied_variance": lambda chain: scale_in_place(chain.atoms.regression.prior[1], 2.0),
    "different_rates": lambda chain: scale_in_place(chain.atoms.shapes, 1.2),
    "wishart": lambda chain: scale_in_place(chain.atoms.nu, 1.2),
    "linear_student_t": lambda chain: scale_in_place(chain.atoms.nu_prior[:1], 1.2),
    "hdp": lambda chain: scale_in_place(chain.sampler.weights.alpha_prior[:1], 1.3),
    "ar_fresh": lambda chain: scale_in_place(chain.sampler.weights.pi_prior[:1], 1.5),
    "nested_shared": lambda chain: scale_in_place(chain.sampler.weights.stick_array.sticks.shapes[:, 3], 1.5),
    "fda_normal": lambda chain: scale_in_place(chain.atoms.random_effects.effect_variances.prior[:, 0], 1.3),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_wrong_conditional_is_caught(name):
    assert find_failures(compute_z_scores(MIXTURE_CASES[name](), 5_000, modify_chain=FAULTS[name]))


GATED_FAULTS = {
    "probit_linear": lambda chain: scale_in_place(chain.sampler.weights.coefficient_block.hyperprior[1], 0.6),
    "kernel": lambda chain: scale_in_place(chain.sampler.weights.prior[1], 0.8),
    "softmax": lambda chain: scale_in_place(chain.atoms.coefficient_block.centre_prior[1], 0.7),
}


@pytest.mark.parametrize("name", GATED_FAULTS)
def test_a_wrong_conditional_of_a_density_regression_is_caught(name):
    assert find_failures(gated_geweke.compute_z_scores(GATED_CASES[name](), 1_500, modify_chain=GATED_FAULTS[name]))
