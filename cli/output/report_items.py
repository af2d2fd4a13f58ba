"""The tables and figures of a report, for the comparison of candidates and for each model family."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pandas as pd

from stickbreak import posterior
from stickbreak.cli.results import Analysis, FitSummary
from stickbreak.models.catalogue import CLASS_MODELS, DENSITY_REGRESSIONS, EXPERT_MODELS

REPORT_DRAWS = 400
RANKING_COLUMNS = ["model", "elpd", "se", "p", "elpd_diff", "dse", "weight", "elpd_loo", "flags"]


@dataclass(frozen=True)
class ReportItem:
    """A figure or a table of the report.

    Either `draw_figure` draws on its argument `ax`, or `table` returns a table whose display is limited by `max_rows`
    and `columns`.
    """

    key: str
    title: str
    draw_figure: Callable[..., Any] | None = None
    table: Callable[[], pd.DataFrame] | None = None
    height: float = 3.4
    note: str = ""
    max_rows: int | None = None
    columns: list[str] | None = None


def iterate_overview_items(analysis: Analysis) -> Iterator[ReportItem]:
    """Yield the effect summaries of `analysis`, then its rankings."""
    for key, table in analysis.tables.items():
        if key == "contrasts":
            rows = table.loc[table.index.unique("term")[: max(60 // len(analysis.results), 3)]]
            height = 1.2 + 0.16 * len(rows) + 0.2 * len(rows.index.unique("term"))
            yield ReportItem(
                key, "Changes in the median response", partial(posterior.plot_effects, rows), height=height
            )
        yield ReportItem(
            key, table.attrs["title"], table=table.copy, max_rows=24 if key in ("topics", "clusters") else 400
        )
    for key, title, ranking in (
        ("waic", "WAIC", analysis.waic_ranking),
        ("kfold", "Cross-validation", analysis.kfold_ranking),
    ):
        if ranking is not None:
            note = " ".join([ranking.attrs["question"], *ranking.attrs["notes"]])
            yield ReportItem(
                key, title, table=partial(ranking.rename_axis, "model"), note=note, columns=RANKING_COLUMNS
            )
            if len(ranking) > 1:
                yield ReportItem(
                    key,
                    f"{title}: differences from the best model",
                    partial(posterior.plot_comparison, ranking),
                    height=1.2 + 0.3 * len(ranking),
                )


def iterate_model_items(fit: posterior.Fitted, result: FitSummary) -> Iterator[ReportItem]:
    """Yield the priors, convergence diagnostics, traces, predictive checks and family-specific items of `fit`."""
    (model, idata, _), verdict, is_topic_model = fit, result.verdict, "topics" in result.tables
    thin = max(idata["posterior"].sizes["chain"] * idata["posterior"].sizes["draw"] // REPORT_DRAWS, 1)
    # Without the monitored group, summaries do not repeat the convergence check on the thinned draws.
    unmonitored = idata.filter(lambda node: node.name != "monitored")
    thinned = idata if is_topic_model else unmonitored.isel(draw=slice(None, None, thin))
    yield ReportItem(
        "priors",
        "Priors",
        table=lambda: posterior.priors(model, draws=REPORT_DRAWS // 2).rename_axis("variable"),
        note="With approximate 90% intervals, from 200 draws.",
    )
    yield ReportItem("verdict", "Convergence diagnostics", table=lambda: verdict.table.rename_axis("quantity"))
    worst_quantity = verdict.table["r_hat"].fillna(0).idxmax()
    yield ReportItem(
        "traces",
        "Traces",
        partial(_plot_traces, idata, list(dict.fromkeys([verdict.table.index[0], worst_quantity]))),
        note="The overall fit, and the quantity with the highest R-hat. Chains should overlap and be stationary.",
    )
    get_replicates = cache(lambda: posterior.replicates(model, thinned))
    yield from (
        _iterate_topic_items(model, thinned, result)
        if is_topic_model
        else _iterate_data_fit_items(fit._replace(idata=thinned), get_replicates)
    )
    note = "Data simulated from the fit should resemble the observed data. Expect one bar in ten outside its interval."
    yield ReportItem(
        "check", "Posterior predictive check", lambda ax: posterior.plot_check(get_replicates(), ax=ax), note=note
    )
    yield ReportItem(
        "check",
        "Statistics of the data and of their replicates",
        table=lambda: posterior.predictive_check(get_replicates()),
    )
    if not is_topic_model:
        yield from _iterate_family_items(fit._replace(idata=thinned), result)
        if "n_clusters" in idata["posterior"].data_vars and result.builder != "logistic_gp_density":
            yield from _iterate_cluster_items(model, unmonitored, result)


def _plot_traces(idata: Any, names: list[str], ax: Any) -> None:
    figure = ax.figure
    ax.remove()
    for name, panel in zip(names, figure.subplots(len(names), sharex=True, squeeze=False).flat, strict=True):
        posterior.plot_trace(idata, name, ax=panel).label_outer()
    for panel in figure.axes[1:]:
        panel.get_legend().remove()


def _iterate_data_fit_items(fit: posterior.Fitted, get_replicates: Callable[[], Any]) -> Iterator[ReportItem]:
    model, idata, recipe = fit
    title, group_count = "Fit against data", len(model.coords.get("group", ()))
    is_density_regression = recipe and recipe.name in DENSITY_REGRESSIONS
    if recipe and is_density_regression and recipe.data["X"].shape[1] == 1:
        yield ReportItem(
            "fit", title, partial(posterior.plot_centiles, model, idata.isel(draw=slice(None, None, 2))), height=4.4
        )
    elif is_density_regression:
        yield ReportItem("fit", title, lambda ax: posterior.plot_fitted(get_replicates(), ax=ax), height=4.4)
    elif "knots" in model.named_vars:
        cohort_option: dict[str, Any] = {"cohort": posterior.NEW} if "cohort" in model.coords else {}
        yield ReportItem("fit", title, partial(posterior.plot_prediction, model, idata, **cohort_option), height=4)
    elif group_count:
        yield ReportItem(
            "fit", title, partial(posterior.plot_groups, model, idata), height=1.6 + 0.3 * min(group_count, 25)
        )
    else:
        for index, column in enumerate(list(model.coords.get("column") or [None])[:6]):
            yield ReportItem(f"fit{index or ''}", title, partial(posterior.plot_density, model, idata, column=column))


def _iterate_family_items(fit: posterior.Fitted, result: FitSummary) -> Iterator[ReportItem]:
    (model, idata, recipe), name, options = fit, result.builder, result.options
    X = recipe.data.get("X", pd.DataFrame()) if recipe else pd.DataFrame()
    has_shared_atoms = name in ("hdp_mixture", "hdp_fda") or (
        name in ("convex_mixture", "ar_mixture") and options.get("atoms") != "fresh"
    )
    has_map = name in DENSITY_REGRESSIONS and X.select_dtypes("number").shape[1] > 1
    for is_applicable, key, title, plot in (
        (name in CLASS_MODELS, "classes", "Classes", posterior.plot_classes),
        (
            options.get("base") == "spike_slab",
            "basis",
            "Where classes deviate from the mean curve",
            posterior.plot_active_basis,
        ),
        (has_shared_atoms, "atoms", "Components that groups share", posterior.plot_shared_atoms),
        (
            name in ("convex_mixture", "ar_mixture") and options.get("pi") is None,
            "share",
            "The mixing proportion pi",
            posterior.plot_share,
        ),
        (
            name in EXPERT_MODELS and options.get("experts") != 1,
            "experts",
            "Expert with the highest gating probability",
            posterior.plot_experts,
        ),
        (has_map, "map", "The mean response over two predictors", posterior.plot_map),
    ):
        if is_applicable:
            yield ReportItem(key, title, partial(plot, model, idata), height=4.4)
    for key, title in (
        ("effects", "Slopes, with 90% intervals"),
        ("relevance", "Log score lost when a predictor is unknown"),
    ):
        if key in result.tables:
            yield ReportItem(key, title, table=partial(result.tables[key].rename_axis, "term"))


def _iterate_cluster_items(model: Any, idata: Any, result: FitSummary) -> Iterator[ReportItem]:
    get_clustering = cache(lambda: result.clustering or posterior.clustering(model, idata))
    warning = "" if result.verdict.clustering_ok else "The clustering has NOT converged, so this is unreliable."
    yield ReportItem(
        "co_clustering",
        "Co-clustering probabilities",
        partial(posterior.plot_co_clustering, model, idata),
        height=5,
        note=warning,
    )
    yield ReportItem(
        "cluster_count",
        "Number of occupied clusters",
        lambda ax: posterior.plot_cluster_count(get_clustering().counts, ax=ax),
        height=2.6,
        note=warning,
    )
    note = f"Clusters of the partition with minimum expected variation of information, with 90% intervals. {warning}"
    note += " They are numbered independently of the experts above." * (result.builder in EXPERT_MODELS)
    yield ReportItem("clusters", "Clusters", table=lambda: get_clustering().parameters, note=note, max_rows=30)
    yield ReportItem(
        "ball",
        "The partition's 90% credible ball",
        table=lambda: _tabulate_credible_ball(get_clustering()),
        note="Distances are in bits of variation of information.",
    )
    note = "Sorted by decreasing uncertainty. The last three columns are the partitions that bound the credible ball."
    yield ReportItem(
        "partition", "Each unit's cluster", table=lambda: _tabulate_partition(get_clustering()), note=note, max_rows=8
    )


def _tabulate_credible_ball(clustering: posterior.Clustering) -> pd.DataFrame:
    counts = clustering.bounds.assign(point=clustering.units["cluster"]).nunique()[["point", *clustering.bounds]]
    return pd.DataFrame(
        {"radius": clustering.radius, **{f"clusters, {name}": count for name, count in counts.items()}},
        pd.Index(["90%"], name="ball"),
    )


def _tabulate_partition(clustering: posterior.Clustering) -> pd.DataFrame:
    return pd.concat([clustering.units, clustering.bounds], axis="columns").sort_values(
        "uncertainty", ascending=False, kind="stable"
    )


def _iterate_topic_items(model: Any, idata: Any, result: FitSummary) -> Iterator[ReportItem]:
    table = result.tables["topics"]
    yield ReportItem(
        "topics", "Topics", partial(posterior.plot_topics, model, idata), height=1.3 + 0.23 * min(len(table), 20)
    )
    yield ReportItem(
        "topics", "Top words", table=table.copy, max_rows=20, note="found is the fraction of draws that have the topic."
    )
    yield ReportItem(
        "fit",
        "Topics of the documents",
        partial(posterior.plot_topic_shares, model, idata),
        height=2 + 0.23 * min(len(table), 15),
    )
    yield ReportItem(
        "shares", "Topic proportions by document", table=partial(posterior.topic_shares, model, idata), max_rows=5
    )
    if result.builder == "hdp_lda":
        yield ReportItem(
            "topic_count",
            "Number of topics in use",
            lambda ax: posterior.plot_cluster_count(posterior.topic_count(model, idata), ax=ax),
            height=2.6,
        )
