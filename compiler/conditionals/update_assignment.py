"""Assignment of a mixture's variables to conjugate or generic updates."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from stickbreak.compiler.conditionals.exchangeability import (
    NotExchangeableError,
    find_component_variables,
    get_common_nodes,
    validate_independence,
)
from stickbreak.compiler.conditionals.generic_model import GenericModelSpec
from stickbreak.compiler.conditionals.parameter_checks import add_parameter_checks
from stickbreak.compiler.conditionals.surrogate_prior import parse_surrogate_prior, use_natural_coordinates
from stickbreak.compiler.conditionals.unconstrained import LoweredModel, UnconstrainedModel, name_variable_in_errors
from stickbreak.compiler.conditionals.unused_components import find_tail
from stickbreak.compiler.conditionals.variables import GenericPrior, VariableSet
from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.ir.expressions import Node, merge_masks
from stickbreak.compiler.ir.random_variates import SamplingUnroller
from stickbreak.compiler.ir.sparse_design import SparseDesign
from stickbreak.compiler.likelihood.families import (
    NORMAL,
)
from stickbreak.compiler.likelihood.formula import FormulaLikelihoodSpec
from stickbreak.compiler.likelihood.parser import parse_likelihood
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.compiler.model_spec import parse_weights_prior
from stickbreak.compiler.priors.parser import PriorParser
from stickbreak.compiler.priors.positive_scalar import Hyperparameter
from stickbreak.compiler.priors.weights.stick_breaking import StickBreakingPrior, WeightsPrior
from stickbreak.kernels.constants import PROPOSAL_COLUMN_COUNT
from stickbreak.kernels.likelihood.families import COMPONENT_VARIANCE


def parse_generic_model(likelihood: LikelihoodSpec) -> GenericModelSpec:
    """Parse a row-level mixture that is not fully conjugate, or raise `UnsupportedModelError`."""
    parser, space = PriorParser(likelihood.model), UnconstrainedModel(likelihood)
    try:
        return UpdateAssigner(space, parse_weights_prior(parser, likelihood), parser.claimed_rvs).assign_updates()
    except UnsupportedModelError:
        if likelihood.weights.ndim > 1 or likelihood.n_components == 1:
            raise
    return UpdateAssigner(space, None, set()).assign_updates()


def supports_generic_updates(likelihood: LikelihoodSpec) -> bool:
    """Return whether `likelihood` is a row-level mixture with a univariate response, or a normal regression."""
    is_univariate_row_model = type(likelihood) in (LikelihoodSpec, FormulaLikelihoodSpec) and likelihood.y.ndim == 1
    return is_univariate_row_model and (likelihood.n_components > 1 or likelihood.family is NORMAL)


class UpdateAssigner:
    """Assigns a model's updates, given the conjugate prior of its `weights`, if any, and the variables it claims."""

    def __init__(
        self, space: UnconstrainedModel, weights: WeightsPrior | None, conjugate_rvs: Collection[Variable]
    ) -> None:
        self.unconstrained_model, self.weights, self.conjugate_rvs = space, weights, set(conjugate_rvs)

    def assign_updates(self) -> GenericModelSpec:
        """Return the spec that keeps as many conjugate updates as possible."""
        likelihood = original = self.unconstrained_model.likelihood
        if isinstance(original, FormulaLikelihoodSpec) and original.censoring_bounds:
            likelihood = parse_likelihood(original.model, keep_censoring=False)
        is_normal = type(likelihood) is LikelihoodSpec and likelihood.family is NORMAL
        for conjugate_variances, conjugate_means in product((True, False), repeat=2) if is_normal else ():
            with suppress(NotExchangeableError):
                return self._assign_normal(likelihood, conjugate_variances, conjugate_means)
        formula: LikelihoodSpec | None = original if isinstance(original, FormulaLikelihoodSpec) else None
        try:
            if likelihood.n_components == 1:
                raise NotExchangeableError("there is one component")
            formula = formula or parse_likelihood(likelihood.model, force_formula=True)
            return self._assign_exchangeable(formula)
        except NotExchangeableError as error:
            dependence_reason = str(error)
        return self._assign_dependent(likelihood if is_normal or formula is None else formula, dependence_reason)

    @cached_property
    def full_lowering(self) -> LoweredModel:
        """The lowering with a separate coordinate for each entry of each variable outside `conjugate_rvs`."""
        return self._lower_model(self.conjugate_rvs, ())

    def _lower_model(self, conjugate_rvs: Collection[Variable], deferred_rvs: Collection[Variable]) -> LoweredModel:
        lowered = LoweredModel(self.unconstrained_model, conjugate_rvs)
        for rv in self.unconstrained_model.model.free_RVs:
            if rv not in conjugate_rvs and rv not in deferred_rvs:
                lowered.add_variable(rv)
        return lowered

    def _find_independent_variables(self, likelihood: LikelihoodSpec) -> list[Variable]:
        """Return the per-component variables, or raise `NotExchangeableError` if the components are dependent."""
        component_rvs = [
            rv
            for rv in find_component_variables(self.unconstrained_model, [*likelihood.parameters.values()])
            if rv not in self.conjugate_rvs
        ]
        design, log_weights = self._lower_design_and_weights(self.full_lowering, likelihood)
        table = self.full_lowering.lower_table(list(likelihood.parameters.values()))
        if not isinstance(likelihood, FormulaLikelihoodSpec):
            add_parameter_checks(self.full_lowering, likelihood, table)
        validate_independence(self.full_lowering, component_rvs, table, [*design.coefficients, *log_weights])
        return component_rvs

    def _assign_normal(
        self, likelihood: LikelihoodSpec, conjugate_variances: bool, conjugate_means: bool
    ) -> GenericModelSpec:
        """Build the spec of normal components, whose variances and means each have a conjugate or a generic prior."""
        normal_prior, claimed_rvs = parse_surrogate_prior(likelihood, conjugate_variances, conjugate_means)
        if claimed_rvs & self.conjugate_rvs:
            raise NotExchangeableError("a variable enters both the weights and the components")
        component_rvs = [
            rv
            for rv in find_component_variables(self.unconstrained_model, [*likelihood.parameters.values()])
            if rv not in claimed_rvs
        ]
        if component_rvs and not (self._find_independent_variables(likelihood) and normal_prior.is_exchangeable):
            raise NotExchangeableError("the components' priors differ")
        lowered = self._lower_model(self.conjugate_rvs | claimed_rvs, [*component_rvs])
        table, generic_columns = use_natural_coordinates(
            lowered, likelihood, normal_prior, component_rvs, (conjugate_means, conjugate_variances)
        )
        columns = [
            column
            for column, is_conjugate in enumerate((conjugate_means, conjugate_variances))
            if is_conjugate or column in generic_columns
        ]
        parameter_draws = _build_prior_draws(
            lowered,
            component_rvs,
            {column: likelihood.parameters[("mean", "sd")[column]] for column in generic_columns},
        )
        draws = {
            column: node * node if column == COMPONENT_VARIANCE else node for column, node in parameter_draws.items()
        }
        inputs = {str(column): np.asarray(table[column]) for column in columns}
        component = self._build_component_variables(lowered, component_rvs, inputs, np.ones(len(columns)))
        return self._build_model(
            likelihood, lowered, component, columns, table[None], draws, "", normal_prior, NotExchangeableError
        )

    def _assign_exchangeable(self, likelihood: Any) -> GenericModelSpec:
        """Build the spec of exchangeable formula components."""
        component_rvs = self._find_independent_variables(likelihood)
        lowered = self._lower_model(self.conjugate_rvs, component_rvs)
        for rv in component_rvs:
            lowered.add_variable(rv, is_identical=True)
        table = get_common_nodes(
            lowered.lower_table(list(likelihood.parameters.values())), f"a parameter of {likelihood.name!r}"
        )
        add_parameter_checks(lowered, likelihood, table[None])
        inputs = {rv.name: lowered.inputs[rv] for rv in component_rvs}
        component_mask = merge_masks(node for nodes in inputs.values() for node in nodes.flat)
        if not component_rvs or any(node.dependency_mask & component_mask for node in lowered.unroller.conditions):
            raise NotExchangeableError(
                f"the parameters of {likelihood.name!r} must satisfy a check, or depend on no per-component variable"
            )
        variable_draws = _build_prior_draws(
            lowered,
            component_rvs,
            {index: self.unconstrained_model.transforms[rv].forward for index, rv in enumerate(component_rvs)},
        )
        draws = dict(
            enumerate((node for nodes in variable_draws.values() for node in np.ravel(nodes)), PROPOSAL_COLUMN_COUNT)
        )
        prior_sds = np.concatenate(
            [np.median(self.unconstrained_model.prior_sds[rv], axis=0).ravel() for rv in component_rvs]
        )
        component = self._build_component_variables(lowered, component_rvs, inputs, prior_sds)
        return self._build_model(
            likelihood, lowered, component, list(draws), table[None], draws, "", None, UnsupportedModelError
        )

    def _assign_dependent(self, likelihood: LikelihoodSpec, dependence_reason: str) -> GenericModelSpec:
        """Build the spec of non-exchangeable components, in which every entry is a shared coordinate."""
        lowered, normal_prior = self._lower_model(self.conjugate_rvs, ()), None
        table = lowered.lower_table(list(likelihood.parameters.values()))
        add_parameter_checks(lowered, likelihood, table)
        if not isinstance(likelihood, FormulaLikelihoodSpec):
            normal_prior, table[:, 1] = parse_surrogate_prior(likelihood, False, False)[0], table[:, 1] * table[:, 1]
            normal_prior = replace(
                normal_prior,
                means=replace(normal_prior.means, variance_factors=0 * normal_prior.means.variance_factors),
            )
        component = self._build_component_variables(lowered, (), {}, np.empty(0))
        return self._build_model(
            likelihood, lowered, component, [], table, {}, dependence_reason, normal_prior, UnsupportedModelError
        )

    def _build_component_variables(
        self, lowered: LoweredModel, component_rvs: Sequence[Variable], inputs: dict[str, Any], prior_sds: Any
    ) -> VariableSet:
        terms = lowered.lower_terms()
        values = {rv.name: lowered.bindings[rv][0, ...] for rv in component_rvs}
        log_jacobians = [
            get_common_nodes(log_jacobian, repr(rv.name))
            for rv in component_rvs
            if (log_jacobian := lowered.log_jacobians.pop(rv)).ndim
        ]
        component_terms = {
            rv.name: get_common_nodes(terms[rv.name], f"the prior of {rv.name!r}") for rv in component_rvs
        }
        return VariableSet(
            inputs, prior_sds, values, component_terms, [node for nodes in log_jacobians for node in nodes.flat]
        )

    def _lower_design_and_weights(
        self, lowered: LoweredModel, likelihood: LikelihoodSpec
    ) -> tuple[SparseDesign, list[Node]]:
        """Return the design of the random terms that vary by row, and the log weights if they are not conjugate."""
        unroller, log_weights, predictors = lowered.unroller, [], [likelihood.sum_shift_terms()]
        if isinstance(likelihood, FormulaLikelihoodSpec):
            predictors = list(likelihood.formula.random_row_inputs.values())
        with name_variable_in_errors(likelihood.name):
            if self.weights is None:
                unroller.add_conditions(unroller.lower_to_nodes(pt.isclose(likelihood.weights.sum(), 1)).item())
                unroller.add_conditions(*unroller.lower_to_nodes(likelihood.weights >= 0))
                log_weights = list(unroller.lower_to_nodes(pt.log(likelihood.weights)))
            return SparseDesign.from_expressions(
                unroller, predictors, len(likelihood.y), self.unconstrained_model.model.free_RVs
            ), log_weights

    def _build_model(
        self,
        likelihood: LikelihoodSpec,
        lowered: LoweredModel,
        component: VariableSet,
        columns: list[int],
        table: np.ndarray,
        draws: dict[int, Node],
        dependence_reason: str,
        normal_prior: Any,
        error_type: type[Exception],
    ) -> GenericModelSpec:
        """Collect the shared variables and build the spec. Raise `error_type` on an unsupported dependency."""
        space, (design, log_weights), component_mask = (
            self.unconstrained_model,
            self._lower_design_and_weights(lowered, likelihood),
            merge_masks(component.coordinates),
        )
        shared_rvs = [rv for rv in lowered.inputs if rv.name not in component.values]
        terms = {name: term_nodes for name, term_nodes in lowered.lower_terms().items() if name not in component.terms}
        extra_terms = [node for log_jacobian in lowered.log_jacobians.values() for node in log_jacobian.flat]
        conditions = lowered.build_condition_terms()
        component = replace(
            component,
            extra_terms=component.extra_terms + [node for node in conditions if node.dependency_mask & component_mask],
        )
        extra_terms += [node for node in conditions if not node.dependency_mask & component_mask]
        shared_nodes = [*extra_terms, *design.coefficients, *log_weights]
        for name, nodes in (
            terms | component.terms | {likelihood.name: np.array([*shared_nodes, *table.flat])}
        ).items():
            excluded_mask = merge_masks(
                conjugate_input.item() for conjugate_input in lowered.conjugate_inputs.values()
            ) | (component_mask if name in terms else 0)
            if merge_masks(nodes.flat) & excluded_mask or merge_masks(shared_nodes) & component_mask:
                raise error_type(f"no rule covers how {name!r} depends on {lowered.format_dependencies(nodes)}")
        initial_coordinates = np.concatenate([[], *(space.transforms[rv].initial_value.ravel() for rv in shared_rvs)])
        prior_sds = np.concatenate([[], *(space.prior_sds[rv].ravel() for rv in shared_rvs)])
        values = {rv.name: lowered.bindings[rv] for rv in shared_rvs}
        shared = VariableSet({rv.name: lowered.inputs[rv] for rv in shared_rvs}, prior_sds, values, terms, extra_terms)
        n_components, component_rvs = (
            likelihood.n_components,
            find_component_variables(space, list(likelihood.parameters.values())),
        )
        component_coordinates = [
            lowered.inputs[rv].reshape(n_components, -1)
            for rv in component_rvs
            if dependence_reason and rv in shared_rvs
        ]
        prior = GenericPrior(
            graph=lowered.graph,
            n_components=n_components,
            shared=shared,
            initial_coordinates=initial_coordinates,
            component=component,
            columns=columns,
            table=table,
            draws=draws,
            component_coordinates=np.hstack([np.empty((n_components, 0), object), *component_coordinates]),
            dependence_reason=dependence_reason,
            design=design,
            log_weights=log_weights,
            normal_prior=normal_prior,
            tail=find_tail(lowered, likelihood, shared_rvs, merge_masks([*design.coefficients, *component.all_terms])),
        )
        return GenericModelSpec(
            space.likelihood, self.weights or _create_placeholder_sticks(n_components), prior, likelihood
        )


def _create_placeholder_sticks(n_components: int) -> StickBreakingPrior:
    """Return sticks with no model variable. The sweep draws their weights, and generic updates overwrite them."""
    return StickBreakingPrior(
        None,
        "",
        np.ones((n_components - 1, 2)),
        np.zeros((n_components - 1, 2)),
        Hyperparameter(None, (), np.zeros((1, 3))),
        (),
    )


def _build_prior_draws(
    lowered: LoweredModel, component_rvs: Sequence[Variable], expressions: dict[int, Variable]
) -> dict[int, Any]:
    """Return the nodes of `expressions` at one component's prior draw of `component_rvs`."""
    sampler = SamplingUnroller(
        lowered.graph, {rv: nodes for rv, nodes in lowered.bindings.items() if rv not in component_rvs}
    )
    for rv in component_rvs:
        try:
            drawn_nodes = sampler.sample_variable(rv)
        except UnsupportedModelError:
            raise NotExchangeableError(f"there is no compiled draw from the prior of {rv.name!r}") from None
        sampler.values[rv] = np.broadcast_to(drawn_nodes[:1], drawn_nodes.shape)
    return {key: sampler.lower_to_nodes(expression)[0] for key, expression in expressions.items()}
