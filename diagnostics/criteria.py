"""WAIC and PSIS-LOO: estimates of the expected log predictive density (elpd) of a new row, or of a whole new group.

See Watanabe (2010), Journal of Machine Learning Research, and Vehtari, Gelman and Gabry (2017), Statistics and
Computing.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import arviz_stats
import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDData

from stickbreak.diagnostics.convergence_checks import get_group_dataset

MAX_WAIC_PENALTY = 0.4
MISSING_LOG_LIKELIHOOD_MESSAGE = (
    "idata has no log_likelihood group. Add one with pm.compute_log_likelihood(idata, model=model)."
)


@dataclass(kw_only=True, repr=False)
class ELPDDataWAIC(ELPDData):
    """WAIC in the form that ArviZ compares and plots. `p_i` holds the pointwise penalties."""

    _kind: ClassVar[str] = "waic"
    p_i: xr.DataArray


@dataclass(kw_only=True, repr=False)
class ELPDDataKFold(ELPDData):
    """K-fold cross-validation in ArviZ's form. `folds` is each unit's fold; `unconverged` counts unconverged fits."""

    _kind: ClassVar[str] = "loo_kfold"
    folds: np.ndarray
    response: np.ndarray
    unconverged: int
    perplexity: float = np.nan
    """For a topic model, the perplexity of the held-out tokens."""

    @classmethod
    def from_pointwise(cls, elpd_i: xr.DataArray, folds: np.ndarray, response: np.ndarray, unconverged: int) -> Self:
        """Create a result from `elpd_i`, the held-out log predictive density of each unit."""
        totals: dict[str, Any] = {
            "elpd": float(elpd_i.sum()),
            "se": compute_standard_error(elpd_i),
            "p": np.nan,
        }
        metadata: dict[str, Any] = {
            "n_samples": 0,
            "n_data_points": elpd_i.size,
            "scale": "log",
            "good_k": None,
            "elpd_i": elpd_i,
        }
        return cls(
            **totals, **metadata, warning=unconverged > 0, folds=folds, response=response, unconverged=unconverged
        )

    def __repr__(self) -> str:
        folds_text = f"{self.folds.max() + 1} folds of {self.n_data_points:,} {self.elpd_i.dims[0]}s"
        warning_text = f" {self.unconverged} of the fits did NOT converge." * self.warning
        return f"elpd {self.elpd:.1f} +- {self.se:.1f}, from {folds_text}.{warning_text}"

    __str__ = __repr__


@dataclass(frozen=True)
class WaicAccumulator:
    """Per-unit statistics of the log-likelihood that determine WAIC. Addition combines two batches of draws."""

    draw_count: int
    log_sum_exp: np.ndarray
    mean: np.ndarray
    squared_deviations: np.ndarray

    @classmethod
    def from_log_likelihood(cls, log_likelihood: np.ndarray) -> Self:
        """Compute the statistics of `log_likelihood`, which is draws by units."""
        maximum, mean = log_likelihood.max(axis=0), log_likelihood.mean(axis=0)
        buffer = log_likelihood - mean
        squared_deviations = np.einsum("d...,d...->...", buffer, buffer)
        sum_exp = np.exp(np.subtract(log_likelihood, maximum, out=buffer), out=buffer).sum(axis=0)
        return cls(
            len(log_likelihood),
            maximum + np.log(sum_exp, dtype=float),
            mean.astype(float),
            squared_deviations.astype(float),
        )

    def __add__(self, other: WaicAccumulator) -> WaicAccumulator:
        draw_count, mean_difference = self.draw_count + other.draw_count, other.mean - self.mean
        squared_deviations = (
            self.squared_deviations
            + other.squared_deviations
            + mean_difference**2 * self.draw_count * other.draw_count / draw_count
        )
        return WaicAccumulator(
            draw_count,
            np.logaddexp(self.log_sum_exp, other.log_sum_exp),
            self.mean + mean_difference * other.draw_count / draw_count,
            squared_deviations,
        )

    def to_dataset(self, template: xr.DataArray) -> xr.Dataset:
        """Return each unit's log predictive density and penalty, with the dimensions and coordinates of `template`."""
        terms = {
            "lppd": self.log_sum_exp - np.log(self.draw_count),
            "penalty": self.squared_deviations / max(self.draw_count - 1, 1),
        }
        return xr.Dataset(
            {name: (template.dims, term) for name, term in terms.items()}, template.coords, {"draws": self.draw_count}
        )


def compute_standard_error(elpd_i: xr.DataArray) -> float:
    """Return the standard error of the sum of `elpd_i`. As in ArviZ, it uses ``ddof=1`` and is 0 for one unit."""
    return float(np.sqrt(elpd_i.size * elpd_i.var(ddof=1))) if elpd_i.size > 1 else 0.0


def waic(idata: xr.DataTree, *, unit: str | None = None) -> ELPDData:
    """Estimate the expected log predictive density by WAIC, in the response's units. Higher is better.

    The result's `warning` is set if any unit's penalty exceeds 0.4, where WAIC becomes unreliable.
    ``unit="row"`` scores the prediction of a new row of a known group, and ``unit="group"`` that of a whole new subject
    or group, which is the default for a model of subjects. A topic model's row is a token: one more word of a known
    document.

    Examples
    --------
    >>> from stickbreak import datasets, diagnostics, models, sampling
    >>> model = models.finite_mixture(datasets.load("galaxies")["velocity"], components=1)
    >>> round(diagnostics.waic(sampling.sample(model, random_seed=1, progressbar=False)).elpd, -1)
    -810.0
    """
    terms = _compute_waic_terms(idata, choose_unit({"idata": idata}, unit))
    elpd_i = terms["lppd"] - terms["penalty"]
    if not np.isfinite(elpd_i.values).all():
        raise ValueError("idata has a log-likelihood that is not finite in some draws, so it has no WAIC.")
    return ELPDDataWAIC(
        elpd=float(elpd_i.sum()),
        se=compute_standard_error(elpd_i),
        p=float(terms["penalty"].sum()),
        n_samples=int(terms.attrs["draws"]),
        n_data_points=elpd_i.size,
        scale="log",
        warning=bool((terms["penalty"] > MAX_WAIC_PENALTY).any()),
        good_k=None,
        elpd_i=elpd_i,
        p_i=terms["penalty"],
    )


def loo(idata: xr.DataTree, *, unit: str | None = None) -> ELPDData:
    """Estimate the same quantity as `waic`, by ArviZ's Pareto-smoothed importance sampling leave-one-out (PSIS-LOO).

    It requires the `log_likelihood` group of `idata`, which a large fit does not store.
    """
    log_likelihood = get_log_likelihood(idata, choose_unit({"idata": idata}, unit))
    if log_likelihood is None:
        raise ValueError(MISSING_LOG_LIKELIHOOD_MESSAGE)
    total_log_likelihood = log_likelihood.values.reshape(*log_likelihood.shape[:2], -1).sum(axis=-1)
    # ArviZ would compute the relative efficiency from variables whose labels switch.
    relative_efficiency = min(float(array_stats.ess(total_log_likelihood, method="mean", relative=True)), 1.0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter")  # The result holds the same flag.
        tree = xr.DataTree.from_dict(
            {"posterior": get_group_dataset(idata, "posterior"), "log_likelihood": log_likelihood.to_dataset()}
        )
        return arviz_stats.loo(tree, pointwise=True, reff=relative_efficiency)


def choose_unit(fits: Mapping[str, xr.DataTree], unit: str | None) -> str:
    """Return `unit`, or by default ``"group"`` if all `fits` are models of subjects, and otherwise ``"row"``.

    Raise `ValueError` if a fit does not support that unit of prediction.
    """
    units_by_fit = {name: _list_units(fit) for name, fit in fits.items()}
    unit = (
        ("group" if all(supported_units[0] == "group" for supported_units in units_by_fit.values()) else "row")
        if unit is None
        else unit
    )
    for name, supported_units in units_by_fit.items():
        if unit not in supported_units:
            reason = " It has no likelihood of a whole new subject or group." * (unit == "group")
            raise ValueError(
                f"unit must be {' or '.join(map(repr, supported_units))} for {name}, not {unit!r}.{reason}"
            )
    return unit


def _list_units(idata: xr.DataTree) -> tuple[str, ...]:
    """List the units of prediction that `idata` supports, the default first."""
    get_group_dataset(idata, "posterior")
    if "group_pointwise" in idata.children:
        return ("group", "row") if idata["group_pointwise"].attrs["subjects"] else ("row", "group")
    if {"log_likelihood", "observed_data"} <= set(idata.children) and "pointwise" not in idata.children:
        for name, values in get_group_dataset(idata, "log_likelihood").items():
            observed = idata["observed_data"].get(str(name))
            if observed is not None and observed.ndim == values.ndim - 2 == 1 and values.shape[2] < observed.shape[0]:
                return ("group",)
    return ("row",)


def get_log_likelihood(idata: xr.DataTree, unit: str) -> xr.DataArray | None:
    """Return the pointwise log-likelihood for `unit`, which `idata` must support, or None if it was not stored."""
    name = "row_log_likelihood" if unit == "row" and "group" in _list_units(idata) else "log_likelihood"
    if name not in idata.children:
        return None
    variables = idata[name].to_dataset()
    if len(variables) != 1:
        raise ValueError(f"idata has log-likelihoods of {', '.join(map(str, variables))}. Keep the one to predict.")
    return next(iter(variables.values())).transpose("chain", "draw", ...)


def _compute_waic_terms(idata: xr.DataTree, unit: str) -> xr.Dataset:
    sizes, name = get_group_dataset(idata, "posterior").sizes, "pointwise" if unit == "row" else "group_pointwise"
    if name in idata.children and idata[name].attrs["draws"] == sizes["chain"] * sizes["draw"]:
        return idata[name].to_dataset()
    if (log_likelihood := get_log_likelihood(idata, unit)) is None:
        raise ValueError(MISSING_LOG_LIKELIHOOD_MESSAGE)
    return WaicAccumulator.from_log_likelihood(log_likelihood.values.reshape(-1, *log_likelihood.shape[2:])).to_dataset(
        log_likelihood.isel(chain=0, draw=0, drop=True)
    )
