"""Do the residuals of earthquake depths, and of wages, need a Dirichlet process?

Run it as ``make demo``. It prints a WAIC table for each data set, and writes a report on each in ``demo-output``.
"""

import sys
from pathlib import Path

from stickbreak import datasets, diagnostics, models, posterior
from stickbreak.cli.report import write_report

QUESTIONS = {"quakes": ("depth", ["magnitude"]), "wages": ("wage", ["education", "experience"])}


def candidates(y, X):
    """Return the parametric baselines and the DP models, each for y and for its logarithm."""
    variants = {residuals: (models.linear_regression, residuals) for residuals in ("normal", "student_t")}
    variants |= {
        f"dp_{residuals}": (models.dp_regression, residuals) for residuals in ("scale", "location", "location_scale")
    }
    return {
        name + suffix: posterior.Recipe.of(builder, y, X, residuals=residuals, transform=transform)
        for transform, suffix in ((None, ""), ("log", " (log)"))
        for name, (builder, residuals) in variants.items()
    }


def answer(name, output_directory):
    """Fit the rivals for one data set, say whether the best DP model beats the best baseline, and write the report."""
    (response, predictors), data = QUESTIONS[name], datasets.load(name)
    title = f"{name}: {response} on {', '.join(predictors)}"
    print(f"\n=== {title} ===\n", flush=True)
    fits = {
        label: recipe.fit(random_seed=1, progressbar=False)
        for label, recipe in candidates(data[response], data[predictors]).items()
    }
    table = diagnostics.compare({label: fit.idata for label, fit in fits.items()})
    print(table)

    flexible = next(label for label in table.index if label.startswith("dp_"))
    baseline = next(label for label in table.index if not label.startswith("dp_"))
    finalists = {label: fits[label] for label in (flexible, baseline)}
    pair = diagnostics.compare({label: fit.idata for label, fit in finalists.items()})
    gain, error = pair.loc[flexible, "elpd"] - pair.loc[baseline, "elpd"], pair["dse"].max()
    verdict = "These data cannot tell" if pair["within_error"].any() else "Yes" if gain > 0 else "No"
    print(f"\nDoes it need DP residuals? {verdict}: {flexible} gains {gain:.1f} +- {error:.1f} over {baseline}.")
    print(
        f"\nThe report on those two is {write_report(output_directory / name, finalists, title=title, overwrite=True)}"
    )


if __name__ == "__main__":
    for question in QUESTIONS:
        answer(question, Path(sys.argv[1] if len(sys.argv) > 1 else "demo-output"))
