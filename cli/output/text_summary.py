"""A prose summary of an analysis."""

from collections.abc import Iterator

import pandas as pd

from stickbreak.cli.results import Analysis

MAX_LISTED_EFFECTS, MAX_LISTED_NAMES, MAX_LISTED_TOPICS = 8, 3, 3
MIN_CLUSTER_FRACTION = 0.02


def summarize_analysis(analysis: Analysis) -> list[str]:
    """Return sentences on the best-predicting model, its findings, and any reliability warnings."""
    return [*_describe_best_model(analysis), *_describe_findings(analysis), *_describe_warnings(analysis)]


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or with all its integer digits from 100 up to 1e12."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def _join_names(names: list[str]) -> str:
    listed_names = (
        names
        if len(names) <= MAX_LISTED_NAMES + 1
        else [*names[:MAX_LISTED_NAMES], f"{len(names) - MAX_LISTED_NAMES} more"]
    )
    return " and ".join(filter(None, [", ".join(listed_names[:-1]), listed_names[-1]]))


def _describe_best_model(analysis: Analysis) -> Iterator[str]:
    table, (best, *others), selected = analysis.primary_ranking, analysis.ranked_names, analysis.selected_model
    criterion = "WAIC" if table is analysis.waic_ranking else "cross-validation"
    if not others:
        yield f"The fit of {best} " + (
            "passes the convergence diagnostics." if analysis.results[best].verdict.ok else "has NOT converged."
        )
    elif close_names := list(table.index[table["within_error"]]):
        yield (
            f"{best} predicts best by {criterion}, but not clearly: "
            f"these data do not distinguish it from {_join_names(close_names)}."
        )
    else:
        difference, standard_error = abs(table["elpd_diff"].iloc[1]), table["dse"].iloc[1]
        margin = (
            f"By {criterion} it leads {others[0]} by {format_number(difference)}, "
            f"with a standard error of {format_number(standard_error)}."
        )
        yield f"{best} clearly predicts best. {margin}"
    if others:
        yield from (*table.attrs["caveats"], *analysis.waic_ranking.attrs["data_notes"])
    if selected != best:
        yield f"But {best} has not converged, so the findings below are those of {selected}, the best that has."


def _describe_findings(analysis: Analysis) -> Iterator[str]:
    result = analysis.results[analysis.selected_model]
    contrasts, topics = result.tables.get("contrasts", pd.DataFrame()), result.tables.get("topics")
    for (column, start, end), (median, lower, upper) in contrasts.head(MAX_LISTED_EFFECTS).iterrows():
        if pd.isna(median):
            yield f"The data cannot show the effect of {column} alone, since no rows vary it with all else typical."
            continue
        change = f"{format_number(abs(median))} {'higher' if median > 0 else 'lower'}"
        bounds = sorted(bound if median > 0 else -bound for bound in (lower, upper))
        sign_note = ", so its sign is uncertain" * bool(lower <= 0 <= upper)
        interval = f"(90% interval {format_number(bounds[0])} to {format_number(bounds[1])}){sign_note}"
        yield f"With {column} {end} rather than {start}, the median of {result.response_name} is {change} {interval}."
    if len(contrasts):
        remainder = f"The table has {len(contrasts) - MAX_LISTED_EFFECTS} more. " * (
            len(contrasts) > MAX_LISTED_EFFECTS
        )
        yield (
            f"{remainder}These are associations, with any other columns held at typical values. "
            "They need not be causes."
        )
    if topics is not None:
        for proportion, words in topics[["share", "words"]].head(MAX_LISTED_TOPICS).itertuples(index=False):
            yield f"One topic has {proportion:.0%} of the words: {words}."
    if "clusters" in result.tables:
        yield from _describe_clusters(result.tables["clusters"])
    counts = result.idata["posterior"].to_dataset().get("n_clusters")
    if counts is not None and counts.min() < counts.max():
        low, high = counts.quantile([0.05, 0.95], method="nearest").values
        warning = "" if result.verdict.clustering_ok else " That count has not converged."
        noun = "components" if topics is None else "topics"
        yield f"It uses {low:.0f} to {high:.0f} {noun} (90% interval), including very small ones.{warning}"


def _describe_clusters(table: pd.DataFrame) -> Iterator[str]:
    sizes = table["size"].groupby(level="cluster").first()
    large_sizes = sizes[sizes >= max(MIN_CLUSTER_FRACTION * sizes.sum(), 2)]
    small_note = f", of which {len(sizes) - len(large_sizes)} small" * (len(large_sizes) < len(sizes))
    yield f"The point estimate of the partition has {len(sizes)} cluster{'s' * (len(sizes) > 1)}{small_note}."
    for cluster, size in large_sizes.head(MAX_LISTED_EFFECTS).items() if len(sizes) > 1 else ():
        means = table.loc[cluster, "median"].filter(regex="^mean of ").head(MAX_LISTED_NAMES)
        yield (
            f"Cluster {cluster} has {size:,} members; "
            + "; ".join(f"{name}: {format_number(mean)}" for name, mean in means.items())
            + "."
        )


def _describe_warnings(analysis: Analysis) -> Iterator[str]:
    if unconverged := [name for name, result in analysis.results.items() if not result.verdict.ok]:
        yield f"Do not rely on {_join_names(unconverged)}, which did not converge. A larger --max-sweeps may help."
    if analysis.failures:
        yield f"{_join_names(list(analysis.failures))} could not be fitted."
    if unconverged_in_folds := [
        name for name, kfold_result in analysis.kfold_results.items() if kfold_result.unconverged
    ]:
        yield f"Some folds of {_join_names(unconverged_in_folds)} did not converge."
    flags = analysis.waic_ranking[["high_penalty", "high_k"]].head(2).max(axis=None)
    if flags and len(analysis.results) > 1 and analysis.primary_ranking is analysis.waic_ranking:
        yield (
            "Some observations are influential in the best fits, so WAIC is less reliable. "
            "--kfold 10 checks it by refitting."
        )
