"""A table of a model's prior distributions and their quantiles."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pymc as pm
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Variable

from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.graph.queries import find_parents, get_core_op, unwrap_identity_ops
from stickbreak.compiler.graph.rewriting import rewrite_parameters
from stickbreak.models.blocks.group_weights import LogGammaRV
from stickbreak.models.inputs.validation import check_probability
from stickbreak.posterior.prior.sampling import PRIOR_DRAWS, sample_prior_variables

MAX_SUMMARIZED_ENTRIES = 2_000
# Keyed by the name of the PyMC op, for distributions whose parameterization is ambiguous.
PARAMETER_LABELS = {
    "gamma": ("shape", "scale"),
    "invgamma": ("shape", "scale"),
    "exponential": ("mean",),
    "normal": ("mean", "sd"),
    "lognormal": ("mean of log", "sd of log"),
    "halfnormal": (None, "sd"),
    "t": ("nu", "centre", "scale"),
}
OPERATOR_SYMBOLS = {"Add": " + ", "Sub": " - ", "Mul": " * ", "TrueDiv": " / ", "Pow": " ** "}


def priors(
    model: pm.Model, *, prob: float = 0.9, draws: int = PRIOR_DRAWS, random_seed: int | None = 0
) -> pd.DataFrame:
    """Tabulate each variable's prior, with data-dependent hyperparameters evaluated in the units of the data.

    `lower`, `median` and `upper` are estimated from `draws` draws of the joint prior. A variable's entries are pooled,
    unless it has one for each predictor or column. They are NaN for unnormalized log weights (`LogGammaRV`) and for
    variables with over 2,000 entries. With `transform="log"` the units are those of `log y`.

    Examples
    --------
    >>> from stickbreak import models, posterior
    >>> posterior.priors(models.dp_mixture([1.0, 2.5, 7.0], scale=10)).loc["b", "prior"]
    'Gamma(shape 0.5, scale 40)'
    """
    check_probability(prob)
    prior_draws, levels, rows = (
        sample_prior_variables(model, draws, random_seed, MAX_SUMMARIZED_ENTRIES),
        [(1 - prob) / 2, 0.5, (1 + prob) / 2],
        {},
    )
    for rv in model.free_RVs:
        prior = rewrite_parameters(model, rv)
        if rv.name not in prior_draws or isinstance(rv.owner.op, LogGammaRV):
            rows[rv.name] = [_format_distribution(prior, model.free_RVs, None), *[np.nan] * 3]
            continue
        values, dims = prior_draws[rv.name].values[0].astype(float), model.named_vars_to_dims.get(rv.name, ())
        names = model.coords[dims[0]] if tuple(dims) in (("predictor",), ("column",)) else [None]
        for index, name in enumerate(names):
            label, entry_draws = (rv.name, values) if name is None else (f"{rv.name}[{name}]", values[:, index])
            rows[label] = [
                _format_distribution(prior, model.free_RVs, None if name is None else index),
                *np.nanquantile(entry_draws, levels),
            ]
    return pd.DataFrame.from_dict(rows, orient="index", columns=["prior", "lower", "median", "upper"])


def _format_distribution(dist: Variable, free_rvs: Collection[Variable], entry: int | None) -> str:
    op, inputs = dist.owner.op, dist.owner.inputs
    if isinstance(op, MixtureRV):
        components = " or ".join(_format_distribution(component, free_rvs, None) for component in inputs[2:])
        return f"{components}, with probabilities {_format_expression(inputs[1], free_rvs, None)}"
    if isinstance(op, TruncatedRV):
        bounds = zip(
            ("above", "below"), (_format_expression(bound, free_rvs, entry) for bound in inputs[-2:]), strict=True
        )
        limits = [f"{word} {text}" for word, text in bounds if not text.endswith("inf")]
        return ", ".join([_format_call(op.base_rv_op, inputs[2:-2], free_rvs, entry), *limits])
    return _format_call(op, op.dist_params(dist.owner), free_rvs, entry)


def _format_call(op: object, parameters: list[Variable], free_rvs: Collection[Variable], entry: int | None) -> str:
    labels = PARAMETER_LABELS.get(getattr(op, "name", ""), [""] * len(parameters))
    texts = [
        f"{label} {_format_expression(parameter, free_rvs, entry)}".strip()
        for label, parameter in zip(labels, parameters, strict=True)
        if label is not None
    ]
    return f"{getattr(op, '_print_name', [type(op).__name__])[0]}({', '.join(texts)})"


def _format_expression(
    expression: Variable, free_rvs: Collection[Variable], entry: int | None, is_nested: bool = False
) -> str:
    """Format `expression`, with every subexpression that does not depend on `free_rvs` evaluated."""
    expression, parents = unwrap_identity_ops(expression), find_parents(expression, free_rvs)
    if expression in free_rvs:
        return str(expression.name)
    if hasattr(get_core_op(expression), "ndim_supp"):
        return _format_distribution(expression, free_rvs, None)
    if not parents:
        values = evaluate_expressions([expression])[0].ravel()
        values = values[:1] if (values == values[0]).all() else values if entry is None else values[entry : entry + 1]
        texts = [f"{value:.4g}" for value in values]
        return (
            texts[0]
            if len(texts) == 1
            else f"[{', '.join(texts if len(texts) < 5 else [*texts[:2], '...', texts[-1]])}]"
        )
    name = type(get_core_op(expression)).__name__
    if name not in (*OPERATOR_SYMBOLS, "Sqrt", "Exp", "Log", "Reciprocal"):
        return f"f({', '.join(str(rv.name) for rv in parents)})"
    parts = [
        _format_expression(operand, free_rvs, entry, name in (*OPERATOR_SYMBOLS, "Reciprocal"))
        for operand in expression.owner.inputs
    ]
    if name in OPERATOR_SYMBOLS or name == "Reciprocal":
        text = OPERATOR_SYMBOLS[name].join(parts) if name in OPERATOR_SYMBOLS else f"1 / {parts[0]}"
        return f"({text})" if is_nested else text
    return f"{name.lower()}({parts[0]})"
