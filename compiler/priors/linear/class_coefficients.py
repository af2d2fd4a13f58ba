"""Priors on the coefficients of each class's curve, or on its scalar mean."""

from dataclasses import dataclass, replace

import numpy as np
import pytensor.scalar as scalar
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import stats

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.queries import find_parents, get_core_op, unwrap_identity_ops
from stickbreak.compiler.priors.components.variances import VariancePrior, create_fixed_variances, parse_variance_prior
from stickbreak.compiler.priors.interface import marginalize_levels
from stickbreak.compiler.priors.parser import PriorParser, all_rows_equal, broadcast_contiguous, create_conjugacy_error
from stickbreak.compiler.priors.weights.stick_breaking import BELOW_ONE, TINY
from stickbreak.kernels.constants import CLASS_PRIOR_NORMAL, CLASS_PRIOR_SPIKE_SLAB, CLASS_PRIOR_STUDENT_T

type StateArray = np.ndarray


@dataclass(frozen=True)
class ClassCoefficientPrior:
    """Coefficient ``h`` of class ``k`` is ``centre_h + Normal(0, multiplier_kh variance_h)``.

    `kind` selects the distribution of a multiplier. Normal: one of `variance_factors`, with `probabilities`. Spike and
    slab: one or zero, with an inclusion probability that is ``Beta(*prior[h])``. Student's t: the reciprocal of a gamma
    variable whose shape and rate are ``prior[h]``.

    A state is a table, the variances, and the inclusion probabilities. A row of the table has the coefficients minus
    their centres, their multipliers, and the slab values of the coefficients that are zero.

    Attributes
    ----------
    name, latent_name, inclusion_name
        The variables that hold the coefficients, the multipliers or their reciprocals, and the inclusion probabilities.
    """

    name: str | None
    dims: tuple[int, ...]
    shape: tuple[int, int]
    centre: np.ndarray
    variances: VariancePrior
    prior: np.ndarray
    variance_factors: np.ndarray
    probabilities: np.ndarray
    kind: int = CLASS_PRIOR_NORMAL
    latent_name: str = ""
    inclusion_name: str = ""

    def sample_initial_state(self, rng: np.random.Generator) -> tuple[StateArray, ...]:
        """Return a random state on the scale of the prior."""
        variances, shape = self.variances.sample_packed_state(rng), self.shape
        multipliers_by_kind = (
            np.full(shape, self.variance_factors.min()),
            1.0 * (rng.random(shape) < 0.7),
            rng.uniform(0.5, 2.0, shape),
        )
        slab_values, multipliers = rng.normal(size=shape) * np.sqrt(variances[1:]), multipliers_by_kind[self.kind]
        return (
            np.hstack([slab_values * np.sqrt(multipliers), multipliers, slab_values]),
            variances,
            rng.uniform(0.3, 0.7, shape[1]),
        )

    def get_variables(self, table: StateArray, variances: StateArray, inclusion: StateArray) -> dict[str, np.ndarray]:
        """Return the values of the model's variables at each draw, by name."""
        if self.name is None:
            return {}
        values, multipliers, slab_values = np.split(table, 3, axis=-1)
        variables = self.variances.get_variables(variances[:, 1:], variances[:, :1])
        if self.kind == CLASS_PRIOR_SPIKE_SLAB:
            values = np.where(multipliers, values, slab_values)
            variables |= {
                self.latent_name: multipliers.astype(np.int64),
                self.inclusion_name: np.clip(inclusion, TINY, BELOW_ONE),
            }
        elif self.kind == CLASS_PRIOR_STUDENT_T:
            variables[self.latent_name] = 1 / multipliers
        return variables | {self.name: (self.centre + values).reshape(-1, *self.dims)}

    def compute_log_prior(
        self, table: StateArray, variances: StateArray, inclusion: StateArray
    ) -> dict[str, np.ndarray]:
        """Return each variable's log prior at each draw, up to a constant."""
        if self.name is None:
            return {}
        variables, log_priors = self.get_variables(table, variances, inclusion), {}
        deviations, coefficient_variances = (
            variables[self.name].reshape(-1, *self.shape) - self.centre,
            variances[:, None, 1:],
        )
        if self.kind == CLASS_PRIOR_SPIKE_SLAB:
            log_priors[self.latent_name] = stats.bernoulli.logpmf(variables[self.latent_name], inclusion[:, None]).sum(
                axis=(1, 2)
            )
            log_priors[self.inclusion_name] = stats.beta.logpdf(inclusion, *self.prior.T).sum(axis=1)
        elif self.kind == CLASS_PRIOR_STUDENT_T:
            coefficient_variances = coefficient_variances / variables[self.latent_name]
            log_densities = stats.gamma.logpdf(
                variables[self.latent_name], self.prior[:, 0], scale=1 / self.prior[:, 1]
            )
            log_priors[self.latent_name] = log_densities.sum(axis=(1, 2))
        log_densities = stats.norm.logpdf(
            deviations[..., None], scale=np.sqrt(coefficient_variances[..., None] * self.variance_factors)
        )
        log_priors[self.name] = marginalize_levels(log_densities, self.probabilities).sum(axis=-1)
        return log_priors | self.variances.compute_log_prior(variances[:, 1:], variances[:, :1])

    def describe_updates(self) -> dict[str, str]:
        """Return a description of each variable's update, by variable name."""
        latent_update = (
            "Gibbs, with the coefficient integrated out" if self.kind == CLASS_PRIOR_SPIKE_SLAB else "conjugate: gamma"
        )
        descriptions = {
            self.name: "conjugate: normal, a class at a time",
            self.latent_name: latent_update,
            self.inclusion_name: "conjugate: beta",
        }
        return {
            name: description for name, description in descriptions.items() if name
        } | self.variances.describe_updates()


def parse_class_coefficient_prior(
    parser: PriorParser, atoms: Variable, observed: Variable, shape: tuple[int, int]
) -> ClassCoefficientPrior:
    """Parse the class coefficients `atoms`: normal, a mixture of normals, or normal times a Bernoulli indicator."""
    ones, coefficient_count = np.ones(1), shape[1]
    empty_prior = ClassCoefficientPrior(
        None,
        (),
        shape,
        np.zeros(coefficient_count),
        create_fixed_variances(np.ones(coefficient_count)),
        np.ones((coefficient_count, 2)),
        ones,
        ones,
    )
    if not coefficient_count:
        return empty_prior
    factors = (
        atoms.owner.inputs if isinstance(get_core_op(atoms := unwrap_identity_ops(atoms)), scalar.Mul) else [atoms]
    )
    rv, *indicators = sorted(map(unwrap_identity_ops, factors), key=lambda factor: factor.dtype.startswith("int"))
    if len(indicators) > 1 or any(
        parser.shapes.get(factor) not in (shape, shape[:1] * coefficient_count) for factor in (rv, *indicators)
    ):
        raise UnsupportedModelError(
            f"the classes' coefficients in {observed.name!r} are not one variable with a row for each"
        )
    distribution = parser.claim_variable(rv, allow_mixture=coefficient_count == 1 and not indicators)
    if distribution.name != "normal":
        raise create_conjugacy_error(rv, "a normal")
    centre, sd = (parameter[:, None] if parameter.ndim == 1 else parameter for parameter in distribution.parameters)
    centres = parser.evaluate_constant(centre, rv)
    if (
        not all_rows_equal(centres)
        or (distribution.probabilities is not None and np.ptp(centres))
        or (indicators and centres.any())
    ):
        raise create_conjugacy_error(rv, "centred at the same value in all classes")
    class_prior = replace(
        empty_prior,
        name=rv.name,
        dims=parser.shapes[rv],
        centre=broadcast_contiguous(centres[0, :coefficient_count], coefficient_count),
    )
    if distribution.probabilities is not None:
        variance_factors = _evaluate_shared_parameter(parser, sd, rv, len(distribution.probabilities)) ** 2
        return replace(class_prior, variance_factors=variance_factors, probabilities=distribution.probabilities)
    if not sd.type.broadcastable[0] and not indicators and find_parents(sd, parser.free_rvs):
        return _parse_student_t_precisions(parser, class_prior, sd, rv)
    if not sd.type.broadcastable[0]:
        raise create_conjugacy_error(rv, "the same in all classes")
    class_prior = replace(class_prior, variances=parse_variance_prior(parser, sd.squeeze(0), rv, coefficient_count))
    return _parse_spike_and_slab(parser, class_prior, indicators[0]) if indicators else class_prior


def _parse_student_t_precisions(
    parser: PriorParser, class_prior: ClassCoefficientPrior, sd: Variable, rv: Variable
) -> ClassCoefficientPrior:
    (parent, *_), power = find_parents(sd, parser.free_rvs), parser.parse_monomial(sd, rv)[2]
    distribution, coefficient_count = parser.claim_variable(parent), class_prior.shape[1]
    if distribution.name != "gamma" or power != -0.5 or parser.shapes[parent] != class_prior.shape:
        raise create_conjugacy_error(parent, "a gamma on each coefficient's precision")
    shape, scale = (
        _evaluate_shared_parameter(parser, parameter, parent, coefficient_count)
        for parameter in distribution.parameters
    )
    factor = parser.evaluate_at_value(sd) ** 2
    if not all_rows_equal(factor):
        raise create_conjugacy_error(rv, "the same in all classes")
    variances, prior = (
        create_fixed_variances(broadcast_contiguous(factor[0], coefficient_count)),
        np.column_stack([shape, 1 / scale]),
    )
    return replace(class_prior, kind=CLASS_PRIOR_STUDENT_T, variances=variances, prior=prior, latent_name=parent.name)


def _parse_spike_and_slab(
    parser: PriorParser, class_prior: ClassCoefficientPrior, indicator: Variable
) -> ClassCoefficientPrior:
    distribution, coefficient_count = parser.claim_variable(indicator), class_prior.shape[1]
    inclusion = unwrap_identity_ops(distribution.parameters[0]) if distribution.name == "bernoulli" else indicator
    if (
        parser.shapes.get(inclusion) != (coefficient_count,)
        or (inclusion_prior := parser.claim_variable(inclusion)).name != "beta"
    ):
        raise create_conjugacy_error(indicator, "a Bernoulli, with a beta inclusion probability for each coefficient")
    prior = np.column_stack(
        [
            _evaluate_shared_parameter(parser, parameter, inclusion, coefficient_count)
            for parameter in inclusion_prior.parameters
        ]
    )
    return replace(
        class_prior, kind=CLASS_PRIOR_SPIKE_SLAB, prior=prior, latent_name=indicator.name, inclusion_name=inclusion.name
    )


def _evaluate_shared_parameter(
    parser: PriorParser, parameter: Variable, rv: Variable, coefficient_count: int
) -> np.ndarray:
    value = parser.evaluate_constant(pt.atleast_2d(parameter), rv)
    if not all_rows_equal(value):
        raise create_conjugacy_error(rv, "the same in all classes")
    return broadcast_contiguous(value[0], coefficient_count)
