"""Utilities for all conjugacy rules: claiming a variable, and evaluating its parameters."""

from typing import NamedTuple

import numpy as np
import pymc as pm
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.transforms import Ordered, _default_transform
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Variable

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import evaluate_expressions, infer_shapes
from stickbreak.compiler.graph.queries import find_exponents, find_parents
from stickbreak.compiler.graph.rewriting import has_free_parents, rewrite_expressions


class DistributionSpec(NamedTuple):
    """A variable's prior, identified by the `name` of PyMC's op, and truncated to the range from `lower` to `upper`.

    For a mixture prior, `probabilities` holds the weights of the levels, which index the last axis of `parameters`.
    """

    name: str
    parameters: list[Variable]
    lower: np.ndarray
    upper: np.ndarray
    probabilities: np.ndarray | None


class PriorParser:
    """Tracks the parsing of one model's priors.

    A rule claims each variable that it handles, and must parse every one of its parameters. So once all
    variables are claimed, each exactly once, no variable has a child that the sampler omits.
    """

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        self.free_rvs = set(model.free_RVs)
        self.shapes = dict(zip(model.free_RVs, infer_shapes(model.free_RVs), strict=True))
        self.claimed_rvs: set[Variable] = set()

    def claim_variable(
        self, rv: Variable, *, allow_truncated: bool = False, allow_mixture: bool = False, allow_ordered: bool = False
    ) -> DistributionSpec:
        """Mark `rv` as claimed and return its prior.

        The flags accept a truncated prior, a mixture prior, and an ordering transform.
        """
        if rv in self.claimed_rvs:
            raise UnsupportedModelError(f"{rv.name!r} is used in more than one parameter")
        self.claimed_rvs.add(rv)
        if self.is_constrained(rv) and not (allow_ordered and self.is_ordered(rv)):
            raise UnsupportedModelError(f"{rv.name!r} has a transform that may restrict its values")
        op, inputs = rv.owner.op, rv.owner.inputs
        lower, upper, probabilities = np.array(-np.inf), np.array(np.inf), None
        if allow_truncated and isinstance(op, TruncatedRV):
            lower, upper = (self.evaluate_constant(bound, rv) for bound in inputs[-2:])
            return DistributionSpec(op.base_rv_op.name, inputs[2:-2], lower, upper, None)
        if allow_mixture and isinstance(op, MixtureRV) and len(inputs) == 3 and inputs[1].ndim == 1:
            probabilities, rv = self.evaluate_constant(inputs[1], rv), inputs[2]
        op = rv.owner.op
        is_supported = getattr(op, "name", None) and not isinstance(op, MixtureRV | TruncatedRV)
        return DistributionSpec(
            op.name if is_supported else "",
            list(op.dist_params(rv.owner)) if is_supported else [],
            lower,
            upper,
            probabilities,
        )

    def is_ordered(self, rv: Variable) -> bool:
        """Return whether the transform of `rv` constrains its entries to increase."""
        transform = self.model.rvs_to_transforms[rv]
        return isinstance(transform, Ordered) and transform.ascending and not transform.positive

    def is_constrained(self, rv: Variable) -> bool:
        """Return whether `rv` has a transform other than its distribution's default."""
        transform = self.model.rvs_to_transforms[rv]
        if transform is None:
            return False
        default = _default_transform(rv.owner.op, rv)
        bound_functions = [
            getattr(getattr(candidate, "args_fn", None), "__code__", None) for candidate in (transform, default)
        ]
        return type(transform) is not type(default) or bound_functions[0] is not bound_functions[1]

    def evaluate_constant(self, expression: Variable, owner: Variable) -> np.ndarray:
        """Return the value of `expression`, a parameter of `owner`. Raise `UnsupportedModelError` if it is random."""
        for parent in find_parents(self.rewrite_expression(expression), self.free_rvs):
            raise UnsupportedModelError(f"no rule covers how {owner.name!r} depends on {parent.name!r}")
        return self.evaluate_at_value(expression)

    def parse_monomial(self, expression: Variable, owner: Variable) -> tuple[np.ndarray, Variable | None, float]:
        """Return ``(factor, parent, power)`` such that `expression` equals ``factor * parent ** power``.

        `expression` is a parameter of `owner`. The parent is None if it is constant.
        """
        exponents = find_exponents(expression := self.rewrite_expression(expression), self.free_rvs)
        if exponents is None or len(exponents) > 1:
            names = " and ".join(repr(rv.name) for rv in find_parents(expression, self.free_rvs))
            raise UnsupportedModelError(f"no rule covers how {owner.name!r} depends on {names}")
        parent, power = next(iter(exponents.items()), (None, 0.0))
        return self.evaluate_at_value(expression), parent, power

    def evaluate_at_value(self, expression: Variable, value: float = 1.0) -> np.ndarray:
        """Evaluate `expression` with every free variable set to `value`, times the identity if it is matrix-valued."""
        input_values = {
            rv: np.broadcast_to(value * (np.eye(shape[-1]) if rv.owner.op.ndim_supp == 2 else 1.0), shape)
            for rv, shape in self.shapes.items()
        }
        return evaluate_expressions([self.rewrite_expression(expression)], input_values)[0].astype(float)

    def rewrite_expression(self, expression: Variable) -> Variable:
        """Return `expression` with observed variables replaced by their data."""
        return rewrite_expressions(self.model, [expression])[0]

    def validate_complete(self) -> None:
        """Reject a model with a potential, several informative observed variables, or an unclaimed free variable."""
        for potential in self.model.potentials:
            raise UnsupportedModelError(f"no rule covers the potential {potential.name!r}")
        if len(informative_rvs := [rv for rv in self.model.observed_RVs if has_free_parents(self.model, rv)]) > 1:
            names = " and ".join(repr(rv.name) for rv in informative_rvs)
            raise UnsupportedModelError(f"no rule covers observing both {names}")
        for rv in self.model.free_RVs:
            if rv not in self.claimed_rvs:
                raise UnsupportedModelError(f"no rule covers {rv.name!r}")


def create_conjugacy_error(rv: Variable, expected: str) -> UnsupportedModelError:
    """Return the error for a prior of `rv` that does not have the `expected` form."""
    return UnsupportedModelError(f"the prior of {rv.name!r} is not {expected}")


def get_gamma_parameters(distribution: DistributionSpec, rv: Variable) -> tuple[Variable | None, Variable]:
    """Return the shape and scale of a gamma or exponential `distribution`. An exponential's shape, one, is None."""
    if distribution.name not in ("gamma", "exponential"):
        raise create_conjugacy_error(rv, "a gamma")
    return (distribution.parameters[0] if distribution.name == "gamma" else None), distribution.parameters[-1]


def all_rows_equal(*arrays: np.ndarray) -> bool:
    """Return whether each of `arrays` is constant along its first axis."""
    return all(np.array_equal(array, np.broadcast_to(array[:1], array.shape)) for array in arrays)


def broadcast_contiguous(value: float | np.ndarray, *shape: int) -> np.ndarray:
    """Broadcast `value` to `shape`, as a new C-contiguous float array that can be passed to a kernel."""
    return np.array(np.broadcast_to(value, shape), dtype=float, order="C")
