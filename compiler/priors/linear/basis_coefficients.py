"""Normal priors on basis coefficients, whose scales depend on log-normal hyperparameters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytensor.scalar as scalar
from pytensor.graph.basic import Variable
from scipy import stats

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.linear_terms import LinearPredictor
from stickbreak.compiler.graph.queries import find_parents, get_core_op, get_value_inputs, unwrap_identity_ops
from stickbreak.compiler.priors.interface import Prior
from stickbreak.compiler.priors.parser import PriorParser, all_rows_equal, create_conjugacy_error
from stickbreak.models.blocks.random_functions import MIN_LOG_SCALE, Spectrum


class VariableSlice(NamedTuple):
    """A variable's `name` and `shape`, and its slice of the last axis of a state array."""

    name: str
    state_slice: slice
    shape: tuple[int, ...]

    def extract_draws(self, values: np.ndarray) -> np.ndarray:
        """Return the variable's draws from the state array `values`."""
        return values[..., self.state_slice].reshape(len(values), *self.shape)


@dataclass(frozen=True)
class BasisCoefficientPrior(Prior):
    """``coefficients[unit, m] ~ Normal(centre_m, scale_m^2)``, where a unit is a gate or an expert.

    ``log(scale) = base_log_scales + powers log(h) - rates h``. A state is the coefficients, the centres and the
    hyperparameters ``h``. The scales have one row for all units, or one row per unit.

    Attributes
    ----------
    whitened_names
        The variables that hold coefficients divided by their scales.
    centre_prior, hyperprior
        The prior means (row 0) and sds (row 1) of the centres and of ``log(h)``. A fixed centre has an sd of zero.
    random_features
        The indices of the likelihood's features whose coefficients are random.
    fixed_coefficients
        Each unit's constant coefficients of all the features, with zeros at `random_features`.
    """

    unit_count: int
    coefficient_slices: list[VariableSlice]
    whitened_names: set[str]
    centre_slices: list[VariableSlice]
    hyperparameter_slices: list[VariableSlice]
    centre_prior: np.ndarray
    hyperprior: np.ndarray
    base_log_scales: np.ndarray
    powers: np.ndarray
    rates: np.ndarray
    random_features: np.ndarray
    fixed_coefficients: np.ndarray

    def compute_scales(self, hyperparameters: np.ndarray) -> np.ndarray:
        """Return the scales at one value of `hyperparameters`, or at each of a batch."""
        log_scales = (
            self.base_log_scales
            + np.tensordot(np.log(hyperparameters), self.powers, 1)
            - np.tensordot(hyperparameters, self.rates, 1)
        )
        return np.exp(np.maximum(log_scales, MIN_LOG_SCALE))

    def expand_coefficients(self, values: np.ndarray) -> np.ndarray:
        """Return the draws `values` merged with `fixed_coefficients`, to cover all the likelihood's features."""
        coefficients = np.repeat(self.fixed_coefficients[None], len(values), axis=0)
        coefficients[..., self.random_features] = values
        return coefficients

    def sample_initial_state(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        centres = rng.normal(self.centre_prior[0], self.centre_prior[1] / 2)
        hyperparameters = rng.lognormal(self.hyperprior[0], self.hyperprior[1] / 2)
        return (
            rng.normal(centres, self.compute_scales(hyperparameters) / 2, (self.unit_count, len(centres))),
            centres,
            hyperparameters,
        )

    def get_variables(self, *state: np.ndarray) -> dict[str, np.ndarray]:
        values, centres, hyperparameters = state
        whitened = values / self.compute_scales(hyperparameters)
        variables = {
            variable.name: variable.extract_draws(whitened if variable.name in self.whitened_names else values)
            for variable in self.coefficient_slices
        }
        return (
            variables
            | _extract_variables(self.centre_slices, centres)
            | _extract_variables(self.hyperparameter_slices, hyperparameters)
        )

    def compute_log_prior(self, *state: np.ndarray) -> dict[str, np.ndarray]:
        (values, centres, hyperparameters), (centre_mean, centre_sd) = state, self.centre_prior
        scales = self.compute_scales(hyperparameters)
        whitened_terms = stats.norm.logpdf((values - centres[:, None]) / scales)
        log_densities = {
            variable.name: variable.extract_draws(
                whitened_terms if variable.name in self.whitened_names else whitened_terms - np.log(scales)
            )
            for variable in self.coefficient_slices
        }
        log_densities |= _extract_variables(
            self.centre_slices, stats.norm.logpdf(centres, centre_mean, np.where(centre_sd > 0, centre_sd, 1.0))
        )
        log_densities |= _extract_variables(
            self.hyperparameter_slices,
            stats.norm.logpdf(np.log(hyperparameters), *self.hyperprior) - np.log(hyperparameters),
        )
        return {name: value.reshape(len(value), -1).sum(axis=1) for name, value in log_densities.items()}

    def describe_updates(self, coefficient_update: str = "", scale_update: str = "") -> dict[str, str]:
        descriptions = (
            (self.coefficient_slices, coefficient_update),
            (self.centre_slices, "conjugate: normal"),
            (self.hyperparameter_slices, scale_update),
        )
        return {variable.name: description for slices, description in descriptions for variable in slices}


def _extract_variables(slices: list[VariableSlice], values: np.ndarray) -> dict[str, np.ndarray]:
    return {variable.name: variable.extract_draws(values) for variable in slices}


def parse_basis_prior(parser: PriorParser, predictor: LinearPredictor, unit_count: int) -> BasisCoefficientPrior:
    """Parse the coefficients of each term of `predictor`.

    They must be constant, or a normal variable whose scale or multiplier may be a `Spectrum`.
    """
    constants = [parser.evaluate_at_value(term).T for term in predictor.coefficients]
    widths, term_parents = (
        [constant.shape[1] for constant in constants],
        [find_parents(term, parser.free_rvs) for term in predictor.coefficients],
    )
    fixed_coefficients = np.hstack(
        [np.broadcast_to(constant, (unit_count, constant.shape[1])) for constant in constants]
    )
    random_features = np.flatnonzero(np.repeat([bool(parents) for parents in term_parents], widths))
    fixed_coefficients[:, random_features] = 0.0
    builder, start = _BasisPriorBuilder(parser, unit_count, len(random_features)), 0
    for coefficients, width, parents in zip(predictor.coefficients, widths, term_parents, strict=True):
        if parents:
            builder.add_term(coefficients, slice(start, start + width))
            start += width
    tables = np.reshape(
        np.stack([builder.base_log_scales, *builder.powers, *builder.rates]),
        (1 + 2 * len(builder.powers), unit_count, start),
    )
    tables = tables[:, :1] if all_rows_equal(tables.swapaxes(0, 1)) else tables
    powers, rates = (table.copy() for table in np.split(tables[1:], 2))
    variable_fields = (
        builder.coefficient_slices,
        builder.whitened_names,
        builder.centre_slices,
        builder.hyperparameter_slices,
    )
    hyperprior = np.reshape(builder.hyperprior, (-1, 2)).T.copy()
    return BasisCoefficientPrior(
        unit_count,
        *variable_fields,
        builder.centre_prior,
        hyperprior,
        tables[0].copy(),
        powers,
        rates,
        random_features,
        fixed_coefficients,
    )


class _BasisPriorBuilder:
    """Accumulates the fields of a `BasisCoefficientPrior`, one term at a time."""

    def __init__(self, parser: PriorParser, unit_count: int, feature_count: int) -> None:
        self.parser, self.unit_count, self.whitened_names = parser, unit_count, set[str]()
        self.coefficient_slices, self.centre_slices, self.hyperparameter_slices = (
            list[VariableSlice](),
            list[VariableSlice](),
            list[VariableSlice](),
        )
        self.powers, self.rates, self.hyperprior = list[np.ndarray](), list[np.ndarray](), list[np.ndarray]()
        self.centre_prior, self.base_log_scales = np.zeros((2, feature_count)), np.zeros((unit_count, feature_count))

    def add_term(self, coefficients: Variable, state_slice: slice) -> None:
        parser, rv, factor = self.parser, unwrap_identity_ops(coefficients), None
        if (
            isinstance(get_core_op(rv), scalar.Mul)
            and len(factors := [*map(unwrap_identity_ops, get_value_inputs(rv))]) == 2
        ):
            rv, factor = factors if factors[0] in parser.free_rvs else factors[::-1]
        feature_count = state_slice.stop - state_slice.start
        valid_shapes = [(self.unit_count, feature_count)] + [(self.unit_count * feature_count,)] * (
            1 in (self.unit_count, feature_count)
        )
        if rv not in parser.free_rvs or parser.shapes[rv] not in valid_shapes:
            names = ", ".join(repr(parent.name) for parent in find_parents(coefficients, parser.free_rvs))
            raise UnsupportedModelError(
                f"the coefficients from {names} are not one variable with a row for each gate or expert"
            )
        centre, sd = self._claim_parameters(rv, "normal")
        self.coefficient_slices.append(VariableSlice(rv.name, state_slice, parser.shapes[rv]))
        if factor is not None:
            if parser.evaluate_constant(centre, rv).any() or (parser.evaluate_constant(sd, rv) != 1).any():
                raise create_conjugacy_error(rv, "a standard normal, as it must be where it is multiplied by scales")
            self.whitened_names.add(rv.name)
        self._parse_centre(centre, rv, state_slice)
        self._parse_scales(sd if factor is None else factor, rv, state_slice)

    def _claim_parameters(self, rv: Variable, family_name: str) -> list[Variable]:
        if (distribution := self.parser.claim_variable(rv)).name != family_name:
            raise create_conjugacy_error(rv, f"a {family_name}")
        return distribution.parameters

    def _claim_fixed_parameters(self, rv: Variable, family_name: str) -> np.ndarray:
        shape = self.parser.shapes[rv]
        return np.stack(
            [
                np.broadcast_to(self.parser.evaluate_constant(parameter, rv), shape).ravel()
                for parameter in self._claim_parameters(rv, family_name)
            ]
        )

    def _evaluate_by_unit(self, expression: Variable, rv: Variable) -> np.ndarray:
        return np.broadcast_to(self.parser.evaluate_constant(expression, rv), self.parser.shapes[rv]).reshape(
            self.unit_count, -1
        )

    def _parse_centre(self, centre: Variable, rv: Variable, state_slice: slice) -> None:
        parser, parent = self.parser, unwrap_identity_ops(centre)
        if parent in parser.free_rvs and np.prod(parser.shapes[parent]) == state_slice.stop - state_slice.start:
            self.centre_prior[:, state_slice] = self._claim_fixed_parameters(parent, "normal")
            self.centre_slices.append(VariableSlice(parent.name, state_slice, parser.shapes[parent]))
        elif all_rows_equal(table := self._evaluate_by_unit(centre, rv)):
            self.centre_prior[0, state_slice] = table[0]
        else:
            raise create_conjugacy_error(rv, "centred at the same value for all gates or experts")

    def _parse_scales(self, scales: Variable, rv: Variable, state_slice: slice) -> None:
        if not isinstance(get_core_op(unwrap_identity_ops(scales)), Spectrum):
            self.base_log_scales[:, state_slice] = np.log(np.abs(self._evaluate_by_unit(scales, rv)))
            return
        *values, exponents, decay_rates = unwrap_identity_ops(scales).owner.inputs
        exponents, decay_rates = (
            np.moveaxis(self.parser.evaluate_constant(expression, rv), -1, 0) for expression in (exponents, decay_rates)
        )
        contributions = (
            (np.ones_like(exponents[:1]), 0 * exponents[:1]),
            (exponents, 0 * exponents),
            (0 * exponents, decay_rates),
        )
        for value, (powers, rates) in zip(map(unwrap_identity_ops, values), contributions, strict=True):
            if value not in self.parser.free_rvs or np.prod(self.parser.shapes[value]) != len(powers):
                constant = np.broadcast_to(self.parser.evaluate_constant(value, rv), len(powers))
                log_constant = np.log(constant) if powers.any() else constant
                self.base_log_scales[:, state_slice] += np.tensordot(log_constant, powers, 1) - np.tensordot(
                    constant, rates, 1
                )
                continue
            start = len(self.powers)
            self.hyperparameter_slices.append(
                VariableSlice(value.name, slice(start, start + len(powers)), self.parser.shapes[value])
            )
            self.hyperprior += list(self._claim_fixed_parameters(value, "lognormal").T)
            for tables, new_entries in ((self.powers, powers), (self.rates, rates)):
                tables += [np.zeros_like(self.base_log_scales) for _ in new_entries]
                for table, entries in zip(tables[start:], new_entries, strict=True):
                    table[:, state_slice] = entries
