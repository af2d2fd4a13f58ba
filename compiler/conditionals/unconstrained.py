"""A model's variables as unconstrained coordinates, and its log density as IR nodes of them."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.basic import conditional_logp
from pymc.pytensorf import extract_obs_data
from pytensor.graph.basic import Variable

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.ir.expressions import Graph, Node, evaluate_nodes, merge_masks
from stickbreak.compiler.ir.lowering import Unroller
from stickbreak.compiler.ir.random_variates import SamplingUnroller
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.compiler.priors.parser import PriorParser


class Transform(NamedTuple):
    """The `unconstrained` coordinates of a variable: those of its default transform, or else the variable itself.

    `value` is the variable as a function of the coordinates, and `forward` is the inverse. Under a transform other than
    the default, `log_jacobian` is 0 where the transform allows the value and NaN elsewhere.
    """

    unconstrained: Variable
    value: Variable
    forward: Variable
    log_jacobian: Variable
    initial_value: np.ndarray


@contextmanager
def name_variable_in_errors(name: str) -> Iterator[None]:
    """Re-raise a lowering failure as an `UnsupportedModelError` that names the variable `name`."""
    try:
        yield
    except (UnsupportedModelError, NotImplementedError) as error:
        raise UnsupportedModelError(f"{name!r} has no compiled form: {error}") from None


class UnconstrainedModel:
    """The data common to all lowerings of a model. `terms` has each log density term but the response's, by name."""

    def __init__(self, likelihood: LikelihoodSpec) -> None:
        self.likelihood, self.model, self.parser = likelihood, likelihood.model, PriorParser(likelihood.model)
        for rv in self.model.discrete_value_vars:
            raise UnsupportedModelError(f"{rv.name!r} is discrete, and no rule covers it")
        self.placeholders = {rv: rv.type() for rv in self.model.basic_RVs}
        log_densities = conditional_logp(self.placeholders, warn_rvs=False)
        self.terms = {
            rv.name: log_densities[placeholder]
            for rv, placeholder in self.placeholders.items()
            if rv.name != likelihood.name
        }
        self.terms |= {potential.name: potential for potential in self.model.potentials}
        self.data = {rv: extract_obs_data(self.model.rvs_to_values[rv]) for rv in self.model.observed_RVs}
        self.initial_values, self.transforms = dict(self.data), dict[Variable, Transform]()
        with np.errstate(all="ignore"):
            point = self.model.initial_point(0)
            for rv in self.model.free_RVs:
                self.transforms[rv] = self._build_transform(rv, point[self.model.rvs_to_values[rv].name])

    def _build_transform(self, rv: Variable, initial: np.ndarray) -> Transform:
        """Return the `Transform` of `rv`, with non-finite entries of `initial` replaced by -3.

        Those come from an initial value that the transform does not allow, such as equal entries that must increase.
        """
        transform, inputs = self.model.rvs_to_transforms[rv], rv.owner.inputs
        unconstrained, initial = self.model.rvs_to_values[rv].type(), np.where(np.isfinite(initial), initial, -3.0)
        value = unconstrained if transform is None else transform.backward(unconstrained, *inputs)
        (self.initial_values[rv],) = evaluate_expressions([value], self.initial_values | {unconstrained: initial})
        if transform is None:
            return Transform(unconstrained, unconstrained, rv, pt.zeros(()), initial)
        forward = transform.forward(rv, *inputs)
        if not self.parser.is_constrained(rv):
            return Transform(unconstrained, value, forward, transform.log_jac_det(unconstrained, *inputs), initial)
        if initial.shape != self.initial_values[rv].shape or rv.owner.op.ndim_supp:
            raise UnsupportedModelError(
                f"{rv.name!r} has a non-default transform, and either it or the transform is multivariate"
            )
        unconstrained = rv.type()
        return Transform(unconstrained, unconstrained, rv, forward - forward, self.initial_values[rv])

    @cached_property
    def prior_sds(self) -> dict[Variable, np.ndarray]:
        """Each coordinate's prior standard deviation, estimated from quantiles with its parents at initial values."""
        sds, rng = {}, np.random.default_rng(0)
        for rv, transform in self.transforms.items():
            sd, sampler = np.full(transform.initial_value.shape, np.nan), SamplingUnroller(Graph(), self.initial_values)
            with suppress(UnsupportedModelError), np.errstate(all="ignore"):
                sampler.values[rv] = sampler.sample_variable(rv)
                draws = np.broadcast_arrays(
                    *evaluate_nodes(sampler.lower_to_nodes(transform.forward).ravel(), {}, lambda: rng.random(41))
                )
                sd = np.ptp(np.quantile(draws, [0.16, 0.84], axis=-1), axis=0).reshape(sd.shape) / 2
            is_untransformed = transform.value is transform.unconstrained
            sd = np.where(
                (sd > 0) & (sd < np.inf), sd, np.maximum(np.abs(transform.initial_value) * is_untransformed / 10, 1)
            )
            sds[rv] = sd if is_untransformed else np.minimum(sd, 3.0)
        return sds


class LoweredModel:
    """One lowering of a model to IR nodes.

    Variables with conjugate updates are opaque `conjugate_inputs`, on which the generic conditionals must not depend.
    """

    def __init__(self, space: UnconstrainedModel, conjugate_rvs: Collection[Variable]) -> None:
        self.unconstrained_model, self.graph, self.conjugate_rvs = space, Graph(), conjugate_rvs
        self.conjugate_inputs, self.unroller = (
            {rv: np.asarray(self.graph.add_input()) for rv in conjugate_rvs},
            Unroller(self.graph, {}),
        )
        self.inputs: dict[Variable, np.ndarray] = {}
        self.log_jacobians: dict[Variable, np.ndarray] = {}
        self.bindings: dict[Variable, np.ndarray] = {}
        for rv, value in (space.data | self.conjugate_inputs).items():
            self.bind_variable(rv, value)

    def bind_variable(self, rv: Variable, value: Any) -> None:
        """Bind `rv` to the nodes `value`, broadcast to its shape."""
        self.bindings[rv] = np.broadcast_to(value, self.unconstrained_model.initial_values[rv].shape)
        self.unroller.values[rv] = self.unroller.values[self.unconstrained_model.placeholders[rv]] = self.bindings[rv]

    def add_variable(self, rv: Variable, is_identical: bool = False) -> None:
        """Add input coordinates for `rv`. If `is_identical` is set, all components use those of the first."""
        transform = self.unconstrained_model.transforms[rv]
        self.inputs[rv] = self.unroller.map_entries(
            lambda _: self.graph.add_input(), np.zeros(transform.initial_value.shape[is_identical:])
        )
        self.unroller.values[transform.unconstrained] = np.broadcast_to(self.inputs[rv], transform.initial_value.shape)
        with name_variable_in_errors(rv.name):
            self.bind_variable(rv, self.unroller.lower_to_nodes(transform.value))
            self.log_jacobians[rv] = self.unroller.lower_to_nodes(transform.log_jacobian)

    def lower_terms(self) -> dict[str, np.ndarray]:
        """Lower the log density terms of all but `conjugate_rvs`, by name."""
        terms, conjugate_names = {}, {rv.name for rv in self.conjugate_rvs}
        for name, term in self.unconstrained_model.terms.items():
            if name not in conjugate_names:
                with name_variable_in_errors(name):
                    terms[name] = self.unroller.lower_to_nodes(term)
        return terms

    def lower_table(self, columns: Sequence[Variable]) -> np.ndarray:
        """Lower `columns`, each with one entry per component or one for all, to a table with one row per component."""
        n_components = self.unconstrained_model.likelihood.n_components
        with name_variable_in_errors(self.unconstrained_model.likelihood.name):
            return np.column_stack(
                [np.broadcast_to(self.unroller.lower_to_nodes(column), n_components) for column in columns]
            )

    def build_condition_terms(self) -> list[Node]:
        """Return the parameter checks recorded so far, as log density terms that are 0 or -inf."""
        return [self.graph.apply(np.where, condition, 0.0, -np.inf) for condition in self.unroller.conditions]

    def format_dependencies(self, nodes: Any) -> str:
        """Return the quoted names of the variables on whose coordinates `nodes` depend, joined by "and"."""
        mask = merge_masks(np.ravel(nodes))
        inputs = (self.inputs | self.conjugate_inputs).items()
        return " and ".join(
            sorted(repr(rv.name) for rv, coordinates in inputs if mask & merge_masks(np.ravel(coordinates)))
        )
