"""Convergence diagnostics of a fit, computed on quantities that are invariant to label switching.

R-hat and the bulk and tail effective sample sizes are the rank-normalized ones of Vehtari, Gelman, Simpson, Carpenter
and Bürkner (2021), Bayesian Analysis.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from itertools import product
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from cachetools import LRUCache, cached

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_LAST_STICK_COUNT = 0.1
MAX_PERPLEXITY_CHANGE, MAX_PERPLEXITY_RANGE, MAX_SIMILARITY_DEFICIT = 0.005, 0.03, 0.02
PREDICTIONS, CLUSTERING = "predictions", "clustering"


class ConvergenceWarning(UserWarning):
    """A result is based on draws that failed the convergence diagnostics."""


@dataclass(frozen=True)
class Verdict:
    """Convergence diagnostics of a fit. Printing it displays `table` and `summary`.

    Attributes
    ----------
    table
        For each monitored quantity: its `verdict` (``"predictions"`` or ``"clustering"``), mean, R-hat, bulk and tail
        effective sample sizes, and a `status` of ``ok``, ``constant`` or ``fails``.
    faults
        Failures of both verdicts, regardless of `table`: divergences, NaN, a single chain, too low a truncation level.
    suggested
        The builder arguments to use, if a truncation level is too low.
    """

    table: pd.DataFrame
    faults: tuple[str, ...]
    suggested: dict[str, int]
    note: str = ""

    @property
    def ok(self) -> bool:
        """Whether densities, the log-likelihood and shared coefficients have converged."""
        return not self.problems(PREDICTIONS)

    @property
    def suggested_truncation(self) -> int | None:
        """The truncation level to use if the current one is too low, and otherwise None."""
        return self.suggested.get("truncation")

    @property
    def clustering_ok(self) -> bool:
        """Whether cluster counts, concentrations and co-clustering have converged as well."""
        return not self.problems(CLUSTERING)

    def rows(self, verdict: str) -> pd.DataFrame:
        """Return the rows of `table` that determine `verdict`, excluding constant quantities."""
        rows = self.table[self.table["status"] != "constant"]
        return rows if verdict == CLUSTERING else rows[rows["verdict"] == PREDICTIONS]

    def problems(self, verdict: str = PREDICTIONS) -> list[str]:
        """Return a message for each reason why `verdict` fails. The list is empty if it passes."""
        rows, problems = self.rows(verdict), list(self.faults)
        ess = rows[["ess_bulk", "ess_tail"]].min(axis=1, skipna=False)
        if (rows["r_hat"] > MAX_RHAT).any():
            problems.append(f"R-hat of {rows['r_hat'].idxmax()} is {rows['r_hat'].max():.3f}, over {MAX_RHAT}")
        if (ess < MIN_ESS).any():
            problems.append(f"the effective sample size of {ess.idxmin()} is {ess.min():.0f}, under {MIN_ESS}")
        if len(undefined_names := rows.index[rows["r_hat"].isna() | ess.isna()]) and not problems:
            problems.append(f"{undefined_names[0]} has too few finite draws to assess convergence")
        return problems

    def warn(self, verdict: str, stacklevel: int, advice: str = "") -> None:
        """Issue a `ConvergenceWarning` if `verdict` fails. `stacklevel` is relative to the caller."""
        if problems := self.problems(verdict):
            subject = "fit" if verdict == PREDICTIONS else verdict
            message = f"The {subject} has not converged: {'; '.join(problems)}. {advice}".strip()
            warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)

    def summary(self) -> str:
        """Return the status of the predictions and of the clustering, one line each."""
        lines = [self._format_status(PREDICTIONS)]
        if (self.table["verdict"] == CLUSTERING).any():
            lines.append(self._format_status(CLUSTERING))
        if len(constant_names := self.table.index[self.table["status"] == "constant"]):
            lines.append(f"Constant in every draw, so not assessed: {', '.join(constant_names)}.")
        return "\n".join([*lines, self.note] if self.note else lines)

    def _format_status(self, verdict: str) -> str:
        if problems := self.problems(verdict):
            return f"{verdict.capitalize()}: NOT converged: {'; '.join(problems)}."
        rows = self.rows(verdict)
        extremes = (
            f"R-hat at most {rows['r_hat'].max():.3f}, ESS at least {rows[['ess_bulk', 'ess_tail']].min(axis=None):.0f}"
        )
        return f"{verdict.capitalize()}: converged ({extremes})."

    def __str__(self) -> str:
        formats = {"mean": "{:.4g}", "r_hat": "{:.3f}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}"}
        table = self.table.to_string(
            formatters={name: template.format for name, template in formats.items()}, na_rep=""
        )
        return f"{table}\n\n{self.summary()}"

    __repr__ = __str__


@dataclass(frozen=True, repr=False, kw_only=True)
class TopicVerdict(Verdict):
    """Diagnostics of a topic model. Its chains reach different modes, so predictions pass once perplexity is stable.

    The clustering passes if the chains have also found the same topics, and every row of `table` passes.

    Attributes
    ----------
    perplexity_change, perplexity_range
        The relative change in perplexity from the first half of the draws to the second, and its range across chains.
    between_chain_similarity, within_chain_similarity
        The similarity of matched topics, from 0 to 1: between chains, and from a chain's first draw to its last.
    """

    perplexity_change: float
    perplexity_range: float
    between_chain_similarity: float
    within_chain_similarity: float

    def problems(self, verdict: str = PREDICTIONS) -> list[str]:
        if verdict == CLUSTERING:
            return ["the chains have found different topics"] * self._has_different_topics + super().problems(verdict)
        if self.table.loc["perplexity", "status"] != "fails":
            return list(self.faults)
        problems = ["there are too few draws to assess convergence"] if np.isnan(self.perplexity_change) else []
        if abs(self.perplexity_change) > MAX_PERPLEXITY_CHANGE:
            problems.append(
                f"perplexity still moved by {self.perplexity_change:+.1%} within the draws, "
                f"over {MAX_PERPLEXITY_CHANGE:.1%}"
            )
        if self.perplexity_range > MAX_PERPLEXITY_RANGE:
            problems.append(
                f"the chains' perplexities differ by {self.perplexity_range:.1%}, over {MAX_PERPLEXITY_RANGE:.0%}"
            )
        return [*self.faults, *problems]

    @property
    def _has_different_topics(self) -> bool:
        return self.between_chain_similarity < self.within_chain_similarity - MAX_SIMILARITY_DEFICIT

    def _format_status(self, verdict: str) -> str:
        problems = "; ".join(self.problems(verdict))
        if verdict == PREDICTIONS:
            perplexity_text = (
                f"perplexity moved by {self.perplexity_change:+.1%} within the draws, "
                f"and the chains differ by {self.perplexity_range:.1%}"
            )
            return (
                f"Predictions: NOT levelled off: {problems}."
                if problems
                else f"Predictions: levelled off ({perplexity_text})."
            )
        similarity_text = (
            f"Matched topics have a similarity of {self.between_chain_similarity:.2f} between chains, "
            f"and {self.within_chain_similarity:.2f} within one."
        )
        if self._has_different_topics:
            return f"Topics: NOT converged: the chains have found different ones. {similarity_text}"
        return f"Topics: similar in all chains{', but NOT converged: ' * bool(problems)}{problems}. {similarity_text}"


def convergence(idata: xr.DataTree) -> Verdict:
    """Return convergence diagnostics for `idata`.

    A fit passes with R-hat at most 1.01, bulk and tail ESS at least 400, no divergences and a sufficient truncation
    level.

    Examples
    --------
    >>> from stickbreak import datasets, diagnostics, models, sampling
    >>> model = models.dp_mixture(datasets.load("galaxies")["velocity"], truncation=3)
    >>> verdict = diagnostics.convergence(sampling.sample(model, random_seed=1, extend=False, progressbar=False))
    >>> verdict.ok, verdict.suggested_truncation > 3
    (False, True)
    """
    posterior = get_group_dataset(idata, "posterior")
    monitored = idata["monitored"].to_dataset() if "monitored" in idata.children else posterior
    faults, suggested = list(_find_faults(idata, posterior)), {}
    last_stick_names = [name for name, values in monitored.items() if "truncation" in values.attrs]
    for last_stick in (
        monitored[name] for name in last_stick_names if float(monitored[name].mean()) > MAX_LAST_STICK_COUNT
    ):
        argument = last_stick.attrs["argument"]
        suggested[argument] = int(last_stick.attrs["suggested"])
        faults.append(
            f"the {argument.replace('_', ' ')} level is too low, with {float(last_stick.mean()):.2f} "
            f"{last_stick.attrs['units']} expected on the last of {last_stick.attrs['truncation']} components, "
            f"so use {argument}={suggested[argument]}"
        )
    note = "These are the raw variables. For a mixture, whose labels switch, call sampling.monitor(model, idata) first."
    table = _build_convergence_table(monitored.drop_vars(last_stick_names))
    if "topic_match" in idata.children:
        return TopicVerdict(
            table, tuple(faults), suggested, **_compute_topic_statistics(monitored, idata["topic_match"]["similarity"])
        )
    return Verdict(table, tuple(faults), suggested, note if monitored is posterior else "")


def get_group_dataset(idata: xr.DataTree, name: str) -> xr.Dataset:
    """Return the group `name` of `idata`. Raise `ValueError` if `idata` is not a fit with that group."""
    if not isinstance(idata, xr.DataTree) or name not in idata.children:
        raise ValueError(f"idata must be a fit with a {name!r} group, as from sampling.sample or pm.sample.")
    return idata[name].to_dataset()


def _find_faults(idata: xr.DataTree, posterior: xr.Dataset) -> Iterator[str]:
    if posterior.sizes["chain"] < 2:
        yield "a single chain cannot show convergence, so run at least two"
    if nan_names := [str(name) for name, values in posterior.items() if pd.isna(values.values).any()]:
        yield f"some draws of {', '.join(nan_names)} are NaN"
    if "sample_stats" in idata.children and (
        divergence_count := int(np.sum(get_group_dataset(idata, "sample_stats").get("diverging", 0)))
    ):
        yield f"{divergence_count} draws diverged"


def _compute_topic_statistics(monitored: xr.Dataset, similarity_table: Any) -> dict[str, Any]:
    log_perplexity = np.log(monitored["perplexity"].transpose("chain", "draw").values)
    similarity, half_draw_count = (
        np.atleast_2d(similarity_table.sel(other_chain=similarity_table["chain"].values).values),
        log_perplexity.shape[1] // 2,
    )
    off_diagonal = similarity[~np.eye(len(similarity), dtype=bool)]
    return {
        "perplexity_change": float(
            np.expm1(log_perplexity[:, -half_draw_count:].mean() - log_perplexity[:, :half_draw_count].mean())
        )
        if half_draw_count > 1
        else np.nan,
        "perplexity_range": float(np.expm1(np.ptp(log_perplexity.mean(axis=1)))),
        "between_chain_similarity": float(off_diagonal.mean()) if off_diagonal.size else np.nan,
        "within_chain_similarity": float(similarity.diagonal().mean()),
    }


def get_monitored_draws(idata: xr.DataTree) -> dict[str, np.ndarray]:
    """Return the draws, chains by draws, of the quantity in each row of `Verdict.table`."""
    monitored = get_group_dataset(idata, "monitored" if "monitored" in getattr(idata, "children", ()) else "posterior")
    return {
        name: draws for name, variable, draws in _iterate_scalar_draws(monitored) if "truncation" not in variable.attrs
    }


def _iterate_scalar_draws(monitored: xr.Dataset) -> Iterator[tuple[str, xr.DataArray, np.ndarray]]:
    for name, variable in monitored.items():
        values = variable.transpose(..., "chain", "draw")
        coordinate_tuples = product(*(values[dim].values for dim in values.dims[:-2]))
        for coordinates, draws in zip(coordinate_tuples, values.values.reshape(-1, *values.shape[-2:]), strict=True):
            yield f"{name}[{', '.join(map(str, coordinates))}]" if coordinates else str(name), variable, draws


def _build_convergence_table(monitored: xr.Dataset) -> pd.DataFrame:
    names, variables, draw_arrays = map(list, zip(*_iterate_scalar_draws(monitored), strict=True))
    verdicts, draws = (
        [variable.attrs.get("verdict", PREDICTIONS) for variable in variables],
        np.array(draw_arrays, float),
    )
    is_constant = (draws == draws[:, :1, :1]).all(axis=(1, 2)) & np.isfinite(draws[:, 0, 0])
    is_assessed = ~is_constant & np.isfinite(draws).all(axis=(1, 2)) & (draws.shape[2] >= 4)
    table = pd.DataFrame({"verdict": verdicts, "mean": draws.mean(axis=(1, 2))}, index=names)
    table[["r_hat", "ess_bulk", "ess_tail"]] = np.nan
    if is_assessed.any():
        table.loc[is_assessed, ["r_hat", "ess_bulk", "ess_tail"]] = _compute_rhat_and_ess(draws[is_assessed])
    is_converged = (table["r_hat"] <= MAX_RHAT) & (table[["ess_bulk", "ess_tail"]] >= MIN_ESS).all(axis=1)
    return table.assign(status=np.select([is_constant, is_converged], ["constant", "ok"], "fails"))


@cached(LRUCache(64), key=lambda draws: (draws.shape, sha256(draws.tobytes()).digest()), lock=Lock())
def _compute_rhat_and_ess(draws: np.ndarray) -> np.ndarray:
    """Return columns of R-hat, bulk ESS and tail ESS. Cached: sampling, comparison and reports use the same `draws`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = array_stats.rhat(draws) if draws.shape[1] > 1 else np.full(len(draws), np.nan)
        bulk, tail = array_stats.ess(draws, method="bulk"), array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    return np.column_stack([r_hat, bulk, tail])
