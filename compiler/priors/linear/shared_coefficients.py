"""Normal priors on the coefficients of a shift that all components share."""

from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable
from scipy import stats

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import vectorize_expressions
from stickbreak.compiler.graph.queries import find_parents, is_affine
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.compiler.priors.parser import PriorParser, create_conjugacy_error

MAX_DESIGN_SIZE = 200_000_000


@dataclass(frozen=True)
class SharedCoefficientPrior:
    """``shift = offset + coefficients @ design``, with the coefficients independent ``Normal(centre, sd^2)``.

    The coefficients are the variables in `dims`, flattened and concatenated. `design` has shape (coefficient, row).
    """

    dims: dict[str, tuple[int, ...]]
    offset: np.ndarray
    design: np.ndarray
    centre: np.ndarray
    sd: np.ndarray

    def sample_initial_state(self, rng: np.random.Generator) -> np.ndarray:
        """Sample the coefficients from the prior."""
        return rng.normal(self.centre, self.sd)

    def get_variables(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Split the coefficient draws `values` into the model's variables, by name."""
        return _split_by_variable(values, self.dims)

    def compute_log_prior(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return each variable's log prior at each draw in `values`."""
        log_densities = self.get_variables(stats.norm.logpdf(values, self.centre, self.sd))
        return {name: value.reshape(len(values), -1).sum(axis=-1) for name, value in log_densities.items()}

    def compute_shifts(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the shift at the indices `rows`, for each draw in `values`."""
        return self.offset[rows] + values @ self.design[:, rows]


def parse_shared_coefficient_prior(parser: PriorParser, likelihood: LikelihoodSpec) -> SharedCoefficientPrior:
    """Parse a shift that is affine in normal variables, and recover its design matrix."""
    row_count, shift = len(likelihood.y), likelihood.sum_shift_terms()
    rvs = find_parents(shift, parser.free_rvs)
    if not is_affine(shift, parser.free_rvs):
        raise UnsupportedModelError(
            f"the mean of {likelihood.name!r} is not linear in {', '.join(repr(rv.name) for rv in rvs)}"
        )
    dims = {rv.name: parser.shapes[rv] for rv in rvs}
    centre, sd = np.concatenate([np.empty((2, 0)), *(_parse_normal_parameters(parser, rv) for rv in rvs)], axis=1)
    if len(sd) * row_count > MAX_DESIGN_SIZE:
        raise UnsupportedModelError(
            f"{len(sd):,} coefficients by {row_count:,} rows are more than {MAX_DESIGN_SIZE:,} numbers"
        )
    offset, design = np.zeros(row_count), np.zeros((len(sd), row_count))
    unit_vectors = _split_by_variable(np.eye(len(sd) + 1, len(sd), k=-1), dims)
    # Evaluate each term separately, so that a large constant in one cannot round away the slopes in another.
    for term in likelihood.shift_terms:
        if find_parents(term, parser.free_rvs):
            (values,) = vectorize_expressions([term], rvs)(list(unit_vectors.values()))
            offset += values[0]
            design += values[1:] - values[0]
        else:
            offset += parser.evaluate_at_value(term)
    return SharedCoefficientPrior(dims, offset, design, centre.copy(), sd.copy())


def _parse_normal_parameters(parser: PriorParser, rv: Variable) -> np.ndarray:
    distribution = parser.claim_variable(rv)
    if distribution.name != "normal":
        raise create_conjugacy_error(rv, "a normal")
    return np.stack(
        [
            np.broadcast_to(parser.evaluate_constant(parameter, rv), parser.shapes[rv]).ravel()
            for parameter in distribution.parameters
        ]
    )


def _split_by_variable(values: np.ndarray, dims: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in dims.values()], dtype=int)
    blocks = np.split(values, ends, axis=-1)
    return {
        name: block.reshape(len(values), *shape) for (name, shape), block in zip(dims.items(), blocks, strict=False)
    }
