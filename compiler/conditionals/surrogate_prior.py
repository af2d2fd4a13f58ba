"""Surrogate priors for normal components, whose mean and variance become coordinates with conjugate proposals."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pytensor.graph.basic import Variable

from stickbreak.compiler.conditionals.exchangeability import NotExchangeableError, get_common_nodes
from stickbreak.compiler.conditionals.unconstrained import LoweredModel
from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.queries import find_parents
from stickbreak.compiler.ir.derivatives import differentiate, solve_for_input
from stickbreak.compiler.ir.expressions import Node
from stickbreak.compiler.ir.lowering import Unroller
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.compiler.priors.components.normal import MeanPrior, NormalPrior, parse_mean_prior
from stickbreak.compiler.priors.components.variances import create_fixed_variances, parse_variance_prior
from stickbreak.compiler.priors.linear.shared_coefficients import SharedCoefficientPrior
from stickbreak.compiler.priors.parser import PriorParser, broadcast_contiguous
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN, COMPONENT_VARIANCE


def parse_surrogate_prior(
    likelihood: LikelihoodSpec, conjugate_variances: bool, conjugate_means: bool
) -> tuple[NormalPrior, set[Variable]]:
    """Return a `NormalPrior` and the variables that it claims, or raise `NotExchangeableError`.

    `conjugate_variances` and `conjugate_means` select the parts to parse as conjugate priors. Any other part gets a
    surrogate prior, which is wide since it proposes only for occupied components.
    """
    parser, n_components, y = PriorParser(likelihood.model), likelihood.n_components, likelihood.transformed_y
    observed, (mean, sd) = likelihood.model[likelihood.name], likelihood.parameters.values()
    data_variance = y.var() or 1.0
    variance_prior = create_fixed_variances(np.full(n_components, data_variance))
    centre = (
        0.0
        if find_parents(likelihood.sum_shift_terms(), parser.free_rvs)
        else np.median(y - parser.evaluate_at_value(likelihood.sum_shift_terms()))
    )
    mean_prior = MeanPrior(
        None,
        broadcast_contiguous(centre, n_components),
        np.full((n_components, 1), 9 * data_variance),
        np.ones(1),
        False,
        False,
    )
    try:
        variance_prior = (
            parse_variance_prior(parser, sd, observed, n_components) if conjugate_variances else variance_prior
        )
        scaling_prior = variance_prior
        if (
            conjugate_means
            and not conjugate_variances
            and n_components > 1  # A single scale is a shared variable, whose update must see its mean's prior.
            and (monomial := _try_parse_monomial(parser, sd, observed))
            and parser.shapes[monomial[1]] == (n_components,)
        ):
            scaling_prior = replace(
                variance_prior,
                rv=monomial[1],
                power=2 * monomial[2],
                factor=broadcast_contiguous(monomial[0] ** 2, n_components),
            )
        mean_prior = parse_mean_prior(parser, mean, scaling_prior, n_components) if conjugate_means else mean_prior
    except UnsupportedModelError as reason:
        raise NotExchangeableError(str(reason)) from None
    no_coefficients = SharedCoefficientPrior({}, np.zeros(len(y)), np.zeros((0, len(y))), np.zeros(0), np.zeros(0))
    if mean_prior.scales_with_variance and mean_prior.name and not conjugate_variances and np.ptp(scaling_prior.factor):
        raise NotExchangeableError("the variances' priors differ")
    return NormalPrior(mean_prior, variance_prior, no_coefficients, mean_prior.is_ordered), parser.claimed_rvs


def _try_parse_monomial(
    parser: PriorParser, sd: Variable, observed: Variable
) -> tuple[np.ndarray, Variable, float] | None:
    try:
        factor, parent, power = parser.parse_monomial(sd, observed)
    except UnsupportedModelError:
        return None
    return None if parent is None else (factor, parent, power)


def use_natural_coordinates(
    lowered: LoweredModel,
    likelihood: LikelihoodSpec,
    normal_prior: NormalPrior,
    component_rvs: Sequence[Variable],
    is_conjugate: tuple[bool, bool],
) -> tuple[np.ndarray, list[int]]:
    """Express each of `component_rvs` in terms of a component's mean or variance, or raise `NotExchangeableError`.

    Return the nodes of the two parameters, and the columns of those that one of `component_rvs` determines.
    """
    graph, parameters = lowered.graph, list(likelihood.parameters.values())
    table, generic_columns, remaining_rvs = np.array([graph.add_input(), graph.add_input(0.0)]), [], list(component_rvs)
    variance_prior = normal_prior.variances
    if variance_prior.rv is not None and not variance_prior.is_shared and component_rvs and variance_prior.is_identical:
        lowered.bind_variable(
            variance_prior.rv,
            graph.apply(np.power, table[COMPONENT_VARIANCE] / variance_prior.factor[0], variance_prior.power),
        )
    for column in (COMPONENT_VARIANCE, COMPONENT_MEAN):
        parents = find_parents(parameters[column], remaining_rvs)
        if is_conjugate[column]:
            continue
        if len(parents) == 1:
            remaining_rvs.remove(parents[0])
            generic_columns.append(column)
            _invert_parameter(lowered, parents[0], parameters[column], table[column], column == COMPONENT_VARIANCE)
        elif parents or column == COMPONENT_MEAN:
            raise NotExchangeableError("a component parameter is not a function of exactly one component variable")
        else:
            sd = get_common_nodes(lowered.lower_table([parameters[column]]), "the sd").item()
            lowered.unroller.add_conditions(graph.apply(np.less, 0.0, sd))
            table[column] = sd * sd
    if remaining_rvs or (table[COMPONENT_VARIANCE].dependency_mask & table[COMPONENT_MEAN].dependency_mask):
        raise NotExchangeableError("the components have more variables than parameters")
    return table, generic_columns


def _invert_parameter(
    lowered: LoweredModel, rv: Variable, parameter: Variable, coordinate: Node, is_squared: bool
) -> None:
    """Bind `rv` to the value at which `parameter`, or its square if `is_squared`, equals `coordinate`."""
    graph, transform, shape = (
        lowered.graph,
        lowered.unconstrained_model.transforms[rv],
        lowered.unconstrained_model.initial_values[rv].shape,
    )
    try:
        support = Unroller(graph, lowered.bindings | {transform.unconstrained: np.full(shape, graph.add_input())})(
            transform.value
        ).flat[0]
        unknown = graph.add_input(support.low, support.high)
        parameter_node = get_common_nodes(
            Unroller(graph, lowered.bindings | {rv: np.full(shape, unknown)}).lower_to_nodes(parameter), "it"
        ).item()
    except (UnsupportedModelError, ValueError) as reason:
        raise NotExchangeableError(str(reason)) from None
    value = (
        solve_for_input(parameter_node * parameter_node if is_squared else parameter_node, unknown, coordinate)
        if len(shape) == 1
        else None
    )
    derivative = None if value is None else differentiate(value, coordinate)
    if derivative is None:
        raise NotExchangeableError(f"{rv.name!r} cannot be recovered by inverting the parameter that it determines")
    lowered.bind_variable(rv, value)
    lowered.log_jacobians[rv] = np.full(shape, graph.apply(np.log, graph.apply(np.abs, derivative)))
