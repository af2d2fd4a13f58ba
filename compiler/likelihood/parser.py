"""Parsing a model's observed variable into a `LikelihoodSpec`."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.mixture import MixtureRV
from pymc.pytensorf import extract_obs_data
from pytensor.graph.basic import Variable
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RandomVariable

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import evaluate_expressions, infer_shapes
from stickbreak.compiler.graph.indexing import drop_leading_axes, split_index, split_mean, sum_terms
from stickbreak.compiler.graph.queries import find_parents, get_core_op, unwrap_identity_ops
from stickbreak.compiler.graph.rewriting import rewrite_parameters
from stickbreak.compiler.likelihood.families import (
    BUILTIN_FAMILIES,
    NORMAL,
)
from stickbreak.compiler.likelihood.formula import FormulaLikelihoodSpec, parse_formula
from stickbreak.compiler.likelihood.gated import is_gated, parse_gated_likelihood
from stickbreak.compiler.likelihood.spec import ClassLikelihoodSpec, Grouping, LikelihoodSpec, SubjectLikelihoodSpec
from stickbreak.models.distributions.exponentiated import ExponentiatedRV
from stickbreak.models.distributions.group_mixture import ClassMixtureRV
from stickbreak.models.distributions.token_mixture import has_words


def parse_likelihood(model: pm.Model, *, force_formula: bool = False, keep_censoring: bool = True) -> LikelihoodSpec:
    """Return the spec of the response of `model`, or raise `UnsupportedModelError`.

    If `force_formula`, a built-in family is also parsed as a formula. Unless `keep_censoring`, any censoring is ignored
    and the underlying distribution is parsed.
    """
    if has_words(model):
        raise UnsupportedModelError(
            "it is a topic model, which has functions of its own, such as posterior.topic_shares"
        )
    response = _find_response(model)
    observed, y = rewrite_parameters(model, response), extract_obs_data(model.rvs_to_values[response])
    op = observed.owner.op
    if isinstance(op, ClassMixtureRV):
        return _parse_class_likelihood(model, observed, y)
    is_log_scale = isinstance(op, ExponentiatedRV)
    dist, bounds = _split_censoring(observed.owner.inputs[0] if is_log_scale else observed)
    (weights, component), bounds = _split_mixture(dist, observed.name), bounds * keep_censoring
    if not (force_formula or bounds) and is_gated(weights, component, model.free_RVs):
        return parse_gated_likelihood(model, observed.name, y, is_log_scale, weights, component)
    fields = None
    spec_class: type[LikelihoodSpec] = LikelihoodSpec
    if weights is None and bounds:
        raise UnsupportedModelError(f"{observed.name!r} is censored, and is not a mixture")
    if weights is None or y.ndim > 1:
        fields, component_index, _ = _parse_components(
            model, observed, component, is_log_scale, leading_axis_count=1, has_component_axis=weights is not None
        )
    elif not (force_formula or bounds):
        with suppress(UnsupportedModelError):
            fields, component_index, _ = _parse_components(
                model, observed, component, is_log_scale, leading_axis_count=1
            )
    if fields is None:
        (fields, component_index), spec_class = (
            parse_formula(model, observed.name, component, is_log_scale, bounds),
            FormulaLikelihoodSpec,
        )
    weights, group_index = split_index(pt.ones((1,)) if weights is None else weights, model.free_RVs)
    if group_index is None or group_index.ndim != 1 or weights.ndim != 2:
        weights, group_index = weights if group_index is None else weights[group_index], None
        weights = drop_leading_axes(pt.atleast_Nd(weights, n=2), 1, f"the weights of {observed.name!r}")
    ((*group_shape, slot_count),) = infer_shapes([weights])
    groups = None if group_index is None else _parse_grouping(group_index, group_shape[0], len(y))
    if component_index is not None:
        component_index, component_group_index = split_index(component_index, model.free_RVs)
        if group_index is None or component_group_index is not group_index:
            raise UnsupportedModelError(
                f"the components of {observed.name!r} are not indexed by the same groups as its weights"
            )
    return spec_class(
        y=y,
        weights=weights,
        groups=groups,
        **fields,
        **_build_slot_fields(fields, component_index, (*group_shape, 1)[0], slot_count),
    )


def _find_response(model: pm.Model) -> Variable:
    """Return the largest observed mixture of `model`, or else its only observed variable."""
    mixtures = [rv for rv in model.observed_RVs if is_mixture(rv)]
    if not mixtures and len(model.observed_RVs) != 1:
        names = ", ".join(repr(rv.name) for rv in model.observed_RVs) or "none"
        raise UnsupportedModelError(
            f"the compiler needs a mixture or a single observed variable, and the model has {names}"
        )
    return max(mixtures or model.observed_RVs, key=lambda rv: extract_obs_data(model.rvs_to_values[rv]).size)


def is_mixture(rv: Variable) -> bool:
    """Return whether `rv` is a mixture, which may be censored or on the log scale."""
    dist = _split_censoring(rv.owner.inputs[0] if isinstance(rv.owner.op, ExponentiatedRV) else rv)[0]
    return isinstance(dist.owner.op, MixtureRV | ClassMixtureRV)


def _split_censoring(dist: Variable) -> tuple[Variable, list[Variable]]:
    return (dist.owner.inputs[0], dist.owner.inputs[1:]) if isinstance(dist.owner.op, CensoredRV) else (dist, [])


def _split_mixture(dist: Variable, name: str) -> tuple[Variable | None, Variable]:
    if not isinstance(dist.owner.op, MixtureRV):
        return None, dist
    weights, component, *other_components = dist.owner.inputs[1:]
    if other_components:
        raise UnsupportedModelError(f"the components of {name!r} are a list; give them as one batched distribution")
    return weights, component


def _parse_components(
    model: pm.Model,
    observed: Variable,
    component: Variable,
    is_log_scale: bool,
    leading_axis_count: int,
    has_component_axis: bool = True,
) -> tuple[dict[str, Any], Variable | None, list[Variable]]:
    """Parse `component`, a distribution with `leading_axis_count` axes before its component axis.

    Return the fields of a `LikelihoodSpec`, the index that selects the components if there is one, and the terms of the
    mean that vary along the second axis but not by component.
    """
    op, free_rvs = component.owner.op, model.free_RVs
    is_builtin = isinstance(op, RandomVariable) and (op.name in BUILTIN_FAMILIES or op.name == "lognormal")
    if not is_builtin or (is_log_scale and op.name in ("lognormal", "poisson")):
        op_name = getattr(op, "name", None) or type(op).__name__
        raise UnsupportedModelError(
            f"{observed.name!r} has a distribution that the compiler does not support: {op_name}"
        )
    if observed.ndim != op.ndim_supp + 1:
        raise UnsupportedModelError(f"{observed.name!r} does not have one observation in each row")
    family = NORMAL if op.name == "lognormal" else BUILTIN_FAMILIES[op.name]
    names = family.parameter_names
    parameters, shift_terms, offsets, names_by_index = {}, list[Variable](), list[Variable](), {}
    for name, parameter, core_ndim in zip(names, op.dist_params(component.owner), op.ndims_params, strict=True):
        expanded = pt.atleast_Nd(
            parameter if has_component_axis else pt.expand_dims(parameter, -1 - core_ndim),
            n=leading_axis_count + 1 + core_ndim,
        )
        if name == "mean" and not core_ndim:
            shift_terms, component_terms = split_mean(expanded)
            offsets = [term for term in component_terms if term.type.broadcastable[-1]]
            expanded = sum_terms([term for term in component_terms if term not in offsets], expanded.ndim)
        table, index = split_index(expanded, free_rvs)
        if index is None or table.ndim != 1 + core_ndim:
            table, index = drop_leading_axes(expanded, leading_axis_count, f"the {name} of {observed.name!r}"), None
        parameters[name] = table
        if not table.type.broadcastable[0]:
            names_by_index[index] = name
    if len(names_by_index) > 1:
        raise UnsupportedModelError(
            f"the {' and '.join(names_by_index.values())} of {observed.name!r} use different indices"
        )
    fields = {
        "model": model,
        "name": observed.name,
        "is_log_scale": is_log_scale or op.name == "lognormal",
        "family": family,
    }
    return fields | {"parameters": parameters, "shift_terms": shift_terms}, next(iter(names_by_index), None), offsets


def _build_slot_fields(
    fields: dict[str, Any], component_index: Variable | None, table_row_count: int, slot_count: int
) -> dict[str, Any]:
    component_count = (
        slot_count
        if component_index is None
        else max(shape[0] for shape in infer_shapes(list(fields["parameters"].values())))
    )
    slots = (
        np.arange(slot_count)
        if component_index is None
        else evaluate_expressions([component_index])[0] % component_count
    )
    return {
        "slots": np.array(np.broadcast_to(slots, (table_row_count, slot_count)), np.int64, order="C"),
        "n_components": component_count,
    }


def _parse_grouping(group_index: Variable, group_count: int, n_rows: int) -> Grouping:
    (index,) = evaluate_expressions([group_index])
    if index.shape != (n_rows,) or not -group_count <= index.min() <= index.max() < group_count:
        raise UnsupportedModelError(f"the group index does not assign each row to one of {group_count} groups")
    return Grouping(group_index, index.astype(np.int64) % group_count, group_count)


def _parse_class_likelihood(model: pm.Model, observed: Variable, y: np.ndarray) -> LikelihoodSpec:
    class_weights, dist, group_index, group_sizes, *random_effects = observed.owner.inputs[1:]
    name, is_log_scale = observed.name, observed.owner.op.log
    groups, (weights, component) = (
        _parse_grouping(group_index, infer_shapes([group_sizes])[0][0], len(y)),
        _split_mixture(dist, name),
    )
    if weights is None:
        return _parse_subject_likelihood(model, observed, y, groups, random_effects)
    fields, component_index, offsets = _parse_components(model, observed, component, is_log_scale, leading_axis_count=2)
    if class_weights.ndim != 1 or fields["family"] is not NORMAL:
        raise UnsupportedModelError(
            f"the classes of {name!r} are not mixtures of normals, with one set of weights for all groups"
        )
    weights = drop_leading_axes(pt.atleast_Nd(weights, n=3), 1, f"the weights of {name!r}")
    weights = (
        unwrap_identity_ops(weights)
        if unwrap_identity_ops(weights).ndim == 2
        else drop_leading_axes(weights, 1, f"the weights of {name!r}")
    )
    (class_count,), (*_, slot_count) = infer_shapes([class_weights, weights])
    offset = drop_leading_axes(sum_terms(offsets, 3), 1, f"a class's mean in {name!r}").squeeze(1)
    fields |= _build_slot_fields(fields, component_index, class_count, slot_count)
    return ClassLikelihoodSpec(
        y=y, weights=weights, groups=groups, class_weights=class_weights, offsets=offset, **fields
    )


def _parse_subject_likelihood(
    model: pm.Model, observed: Variable, y: np.ndarray, groups: Grouping, random_effects: list[Variable]
) -> SubjectLikelihoodSpec:
    (weights, dist), name, free_rvs = observed.owner.inputs[1:3], observed.name, model.free_RVs
    if getattr(dist.owner.op, "name", None) != "normal":
        raise UnsupportedModelError(f"the rows of {name!r} are neither normal nor a mixture of normals within a class")
    mean, sd = (pt.atleast_Nd(parameter, n=2) for parameter in dist.owner.op.dist_params(dist.owner))
    (shift_terms, component_terms), row_count, ((*_, class_count),) = (
        split_mean(mean),
        groups.variable.shape[0],
        infer_shapes([weights]),
    )
    basis, atoms = (
        _split_class_means(component_terms, free_rvs, name)
        if component_terms
        else (pt.ones((1, 0)), pt.zeros((class_count, 0)))
    )
    loadings, effect_sds = random_effects or (pt.zeros((row_count, 0)), pt.ones(0))
    table, cohort_index = split_index(weights, free_rvs)
    if (
        find_parents(loadings, free_rvs)
        or not all(sd.type.broadcastable)
        or table.ndim != 1 + (cohort_index is not None)
    ):
        raise UnsupportedModelError(
            f"{name!r} has random loadings, more than one sd, or weights that are not indexed by cohort"
        )
    cohort_count = 1 if cohort_index is None else infer_shapes([table])[0][0]
    return SubjectLikelihoodSpec(
        model=model,
        name=name,
        y=y,
        is_log_scale=observed.owner.op.log,
        family=NORMAL,
        weights=table,
        slots=np.tile(np.arange(class_count), (cohort_count, 1)),
        parameters={"atoms": atoms, "sd": sd.squeeze(0), "effect_sds": pt.atleast_1d(effect_sds)},
        shift_terms=shift_terms,
        n_components=class_count,
        groups=groups,
        basis=pt.broadcast_to(basis, (row_count, basis.shape[1])) if basis.type.broadcastable[0] else basis,
        loadings=loadings,
        cohorts=np.zeros(groups.group_count, np.int64)
        if cohort_index is None
        else _parse_grouping(cohort_index, cohort_count, groups.group_count).index,
    )


def _split_class_means(terms: list[Variable], free_rvs: Collection[Variable], name: str) -> tuple[Variable, Variable]:
    """Return ``(basis, atoms)`` such that the class means, the sum of `terms`, equal ``basis @ atoms.T``."""
    means = sum_terms(terms, 2)
    if means.type.broadcastable[0]:
        return pt.ones((1, 1)), means.T
    if isinstance(get_core_op(means), Dot) and not find_parents(means.owner.inputs[0], free_rvs):
        return means.owner.inputs[0], means.owner.inputs[1].T
    raise UnsupportedModelError(f"the classes' means in {name!r} are not a fixed basis times their coefficients")
