"""Per-candidate fit summaries, and the tables that compare the candidates."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stickbreak import diagnostics, posterior
from stickbreak.models.catalogue import CLASS_MODELS, DENSITY_REGRESSIONS

CLUSTERING_MODELS = "dp_mixture", "finite_mixture", *CLASS_MODELS
"""The models for which the clustering is a target of inference."""


@dataclass(frozen=True)
class FitSummary:
    """A fit's summaries and its `idata`, without the allocations and component tables that dominate memory use."""

    builder: str | None
    response_name: str
    options: dict[str, Any]
    idata: xr.DataTree
    verdict: diagnostics.Verdict
    tables: dict[str, pd.DataFrame]
    clustering: posterior.Clustering | None

    @classmethod
    def from_fit(cls, fit: posterior.Fitted) -> FitSummary:
        """Summarize `fit`."""
        (model, idata, recipe), tables, clustering = fit, {}, None
        builder, X = (None, None) if recipe is None else (recipe.name, recipe.data.get("X"))
        if "topic_match" in idata.children:
            tables["topics"] = posterior.top_words(model, idata).assign(coherence=posterior.coherence(model, idata))
        elif recipe is not None and len(contrasts := posterior.typical_contrasts(fit)):
            tables["contrasts"] = contrasts
        if X is not None and builder not in DENSITY_REGRESSIONS:
            tables["effects"] = posterior.coefficients(model, idata)
        elif X is not None and X.shape[1] > 1:
            tables["relevance"] = posterior.relevance(model, idata)
        if builder in CLUSTERING_MODELS and "n_clusters" in idata["posterior"].data_vars:
            clustering = posterior.clustering(model, idata.drop_nodes("monitored"))
            tables["clusters"] = clustering.parameters
        reduced_idata, draws = idata.filter(lambda node: node.name != "allocations"), idata["posterior"].to_dataset()
        reduced_idata["posterior"] = draws.drop_vars([name for name, values in draws.items() if values.ndim > 2])
        response_name = ", ".join(map(str, model.coords.get("column") or ["the response"]))
        return cls(
            builder,
            response_name,
            {} if recipe is None else recipe.options,
            reduced_idata,
            diagnostics.convergence(idata),
            tables,
            clustering,
        )


@dataclass
class Analysis:
    """The results of all candidates. Tables are cached, so add every fit before accessing one."""

    heading: str
    notes: list[str]
    unit: str | None = None
    results: dict[str, FitSummary] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    kfold_results: dict[str, Any] = field(default_factory=dict)

    def add_fit(self, name: str, fit: posterior.Fitted | Exception) -> None:
        """Record the summary of `fit` under `name`, or a failure if `fit` is an exception or cannot be summarized."""
        try:
            if isinstance(fit, Exception):
                raise fit
            diagnostics.waic(fit.idata, unit=self.unit)  # Without WAIC, this fit would make the ranking fail.
            self.results[name] = FitSummary.from_fit(fit)
        except Exception as error:
            self.record_failure(name, error)

    def record_failure(self, name: str, error: Exception) -> None:
        """Record the message of `error` under `name`."""
        self.failures[name] = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"

    @property
    def is_successful(self) -> bool:
        """Whether every candidate, and every fold, was fitted and converged."""
        converged = all(result.verdict.ok for result in self.results.values())
        return (
            converged
            and not self.failures
            and not any(kfold_result.unconverged for kfold_result in self.kfold_results.values())
        )

    @cached_property
    def waic_ranking(self) -> pd.DataFrame:
        """The WAIC comparison table."""
        return diagnostics.compare({name: result.idata for name, result in self.results.items()}, unit=self.unit)

    @cached_property
    def kfold_ranking(self) -> pd.DataFrame | None:
        """The K-fold comparison table, or None without cross-validation."""
        return diagnostics.compare(self.kfold_results) if self.kfold_results else None

    @property
    def primary_ranking(self) -> pd.DataFrame:
        """The table that orders the candidates: K-fold if it covers every candidate, or else WAIC."""
        return (
            self.waic_ranking
            if len(self.kfold_results) < len(self.results) or self.kfold_ranking is None
            else self.kfold_ranking
        )

    @property
    def ranked_names(self) -> list[str]:
        """The candidates' names, best first."""
        return list(self.primary_ranking.index)

    @property
    def selected_model(self) -> str:
        """The name of the best converged candidate, or of the best candidate if none converged."""
        return next((name for name in self.ranked_names if self.results[name].verdict.ok), self.ranked_names[0])

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The non-empty tables that summarize the analysis, each with its title in ``attrs["title"]``."""
        tables = {
            "contrasts": self._combine_estimates("contrasts", "Changes in the median response, with 90% intervals")
        }
        for key, transform, scale in (
            ("effects", None, "the response"),
            ("log_effects", "log", "the log of the response"),
        ):
            tables[key] = self._combine_estimates("effects", f"Slopes on {scale}, with 90% intervals", transform)
        for key, title in (("relevance", "Log score lost per row when a predictor is unknown"), ("topics", "Topics")):
            for name in [
                name for name in (self.selected_model, *self.ranked_names) if key in self.results[name].tables
            ][:1]:
                tables[key] = _copy_with_title(self.results[name].tables[key], f"{title}, by {name}")
        if (clusters := self.results[self.selected_model].tables.get("clusters")) is not None:
            tables["clusters"] = _copy_with_title(clusters, f"Clusters, with 90% intervals, by {self.selected_model}")
        if "topics" in tables:
            rows = {name: self._compute_topic_scores(name) for name in self.ranked_names}
            tables["topic_models"] = _copy_with_title(
                pd.DataFrame.from_dict(rows, orient="index").rename_axis("model"), "Topic models"
            )
        return {key: table for key, table in tables.items() if len(table)}

    def _combine_estimates(self, key: str, title: str, transform: str | None = None) -> pd.DataFrame:
        """Concatenate the candidates' `key` tables that match `transform`, grouped by term, best model first."""
        estimates = {}
        for name in (model_name for model_name in self.ranked_names if key in self.results[model_name].tables):
            if (table := self.results[name].tables[key]).attrs.get("transform") == transform:
                estimates[name] = table[["median", "lower", "upper"]].set_axis(_format_term_labels(table))
        if not estimates:
            return pd.DataFrame()
        rows = pd.concat(estimates, names=["model", "term"]).swaplevel()
        return _copy_with_title(
            rows.iloc[np.argsort(pd.factorize(rows.index.get_level_values(0))[0], kind="stable")], title
        )

    def _compute_topic_scores(self, name: str) -> dict[str, float]:
        result = self.results[name]
        topics, mean_topic_count = (
            result.tables["topics"],
            float(result.idata["posterior"].to_dataset()["n_clusters"].mean()),
        )
        scores = {
            "topics in use": mean_topic_count,
            "coherence": float(np.average(topics["coherence"], weights=topics["share"])),
        }
        scores["recurring topics"] = int((topics["found"] > 0.5).sum())
        return scores | (
            {"held-out perplexity": self.kfold_results[name].perplexity} if name in self.kfold_results else {}
        )


def _format_term_labels(table: pd.DataFrame) -> list[str]:
    if "reference" in table:
        return [f"{term} vs {level}" if level else term for term, level in table["reference"].items()]
    return [f"{column}: {start} to {end}" for column, start, end in table.index]


def _copy_with_title(table: pd.DataFrame, title: str) -> pd.DataFrame:
    table = table.copy()
    table.attrs = {"title": title}
    return table
