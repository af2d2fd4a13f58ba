"""The cost of one sweep, in approximate nanoseconds. It depends only on sizes, so that a seed determines the draws."""

import numpy as np

from stickbreak.compiler.conditionals.generic_model import GenericModelSpec
from stickbreak.compiler.model_spec import GatedModelSpec, ModelSpec
from stickbreak.compiler.priors.components.subjects import SubjectPrior
from stickbreak.compiler.priors.weights.gated import LAPLACE_MOVE
from stickbreak.compiler.priors.weights.grouped import NestedWeightsPrior
from stickbreak.compiler.priors.weights.stick_breaking import StickBreakingPrior
from stickbreak.sampling.chains.gated import estimate_gated_cost, estimate_laplace_cost
from stickbreak.sampling.chains.generic import estimate_generic_cost


def estimate_sweep_cost(spec: ModelSpec, moves: tuple[str, ...]) -> float:
    """Estimate the cost of one sweep of `spec` with `moves`."""
    if isinstance(spec, GatedModelSpec):
        return estimate_gated_cost(spec) + (estimate_laplace_cost(spec) if LAPLACE_MOVE in moves else 0)
    if isinstance(spec, GenericModelSpec):
        return estimate_generic_cost(spec, _estimate_conjugate_cost(spec, 1))
    return _estimate_conjugate_cost(spec) + 40 * spec.likelihood.n_units * ("drift" in moves)


def _estimate_conjugate_cost(spec: ModelSpec, shared_count: int | None = None) -> float:
    likelihood, atoms, state = spec.likelihood, spec.atoms, spec.sample_initial_state(np.random.default_rng(0))
    if isinstance(atoms, SubjectPrior):
        column_count = atoms.loadings.shape[1] + 1 + max(atoms.basis.shape[1], len(atoms.coefficients.sd))
        return 5_000 + 200 * column_count**2 + likelihood.n_units * (100 + column_count**2 + column_count**3 / 30)
    y, shared_count, group_count = (
        likelihood.y,
        shared_count or len(state[-1]),
        likelihood.groups.group_count if likelihood.groups else 0,
    )
    column_count, has_disjoint_atoms = (
        y.size // len(y),
        isinstance(getattr(spec.weights, "local_prior", None), StickBreakingPrior),
    )
    row_cost = len(y) * (
        12
        + 3 * column_count**2
        + shared_count
        + shared_count**2 / 10
        + (15 if likelihood.is_allocated_by_group else 8) * bool(group_count)
    )
    row_cost += 100_000 * isinstance(spec.weights, NestedWeightsPrior)
    return (
        (15_000 if group_count else 5_000 * column_count)
        + row_cost
        + shared_count**3 / 5
        + (2_000 if has_disjoint_atoms else 300) * group_count
    )
