"""Posterior summaries of regression coefficients."""

import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.compiler.graph.scopes import get_local_name
from stickbreak.compiler.likelihood.gated import GatedLikelihoodSpec
from stickbreak.models.inputs.validation import check_probability
from stickbreak.posterior.fitted_model import FittedModel


def coefficients(model: pm.Model, idata: xr.DataTree, *, prob: float = 0.9) -> pd.DataFrame:
    """Summarize a regression's intercept and slopes.

    Each row has the posterior `mean`, `sd` and `median`, the bounds `lower` and `upper` of the central `prob` interval,
    the probability `p_positive` of being positive, and for a category its `reference` level. With `transform="log"`
    they are effects on `log y`, so `exp` of a slope is the factor by which one unit of the predictor multiplies `y`.
    """
    fit = FittedModel.from_idata(model, idata)
    check_probability(prob)
    likelihood = fit.likelihood
    if isinstance(likelihood, GatedLikelihoodSpec):
        raise ValueError("model has no global slopes. Use contrast, relevance or experts.")
    intercept, curve, level = map(likelihood.find_name, ("intercept", "curve", "level"))
    if likelihood.sum_shift_terms().type.broadcastable[0] and intercept not in fit.posterior:
        raise ValueError("model has no predictors, so it has no coefficients. Use mean, quantile or contrast.")
    names = [variable.name for variable in likelihood.find_coefficients(likelihood.sum_shift_terms())]
    if intercept in fit.posterior or likelihood.groups:
        # A scalar `level` is confounded with the component means, and a mean `curve` with the cluster curves.
        excluded = {intercept, *([curve] if fit.inputs.splines else [])}
        names = [name for name in names if name not in excluded and (model[name].ndim or name != level)]
        names = [intercept, *names] if intercept in fit.posterior else names
    if not names:
        raise ValueError("model has no predictors, so it has no coefficients. Use mean or class_means.")
    draws = pd.concat([_flatten_draws(fit.posterior[name]) for name in names], axis="columns")
    references = fit.inputs.encoding.terms if fit.inputs.encoding else {}
    table = {"mean": draws.mean(), "sd": draws.std(), "median": draws.median()}
    table |= {"lower": draws.quantile((1 - prob) / 2), "upper": draws.quantile((1 + prob) / 2)}
    result = pd.DataFrame(table | {"p_positive": (draws > 0).mean()})
    result["reference"] = [references.get(term, "") for term in result.index]
    result.attrs = {"prob": prob, "transform": "log" if fit.likelihood.is_log_scale else None}
    return result


def _flatten_draws(variable: xr.DataArray) -> pd.DataFrame:
    """Return the draws of `variable` with one labelled column for each entry."""
    values = variable.transpose("chain", "draw", ...)
    dims, name = values.dims[2:], get_local_name(str(variable.name))
    if dims == ("predictor",):
        labels = values["predictor"].values.tolist()
    else:
        entries = pd.MultiIndex.from_product([values[dim].values for dim in dims]) if dims else []
        labels = [f"{name}[{', '.join(map(str, entry))}]" for entry in entries] or [name]
    return pd.DataFrame(values.values.reshape(-1, len(labels)), columns=labels)
