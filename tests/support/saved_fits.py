"""The fixtures in ``tests/saved``. Run this file with a release installed to add that release's fixtures.

Existing fixtures are never rewritten. ``expected.json`` holds each one's results under the release that wrote it.
"""

import json
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor

from stickbreak import datasets, diagnostics, models, posterior, sampling
from stickbreak.posterior.serialization import FORMAT_VERSION

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
EXPECTED_PATH = SAVED_DIRECTORY / "expected.json"
ROW_COUNT = 60
SAMPLE_OPTIONS = {"draws": 5, "chains": 2, "tune": 30, "extend": False, "progressbar": False, "random_seed": 1}


def load_rows(name):
    table = datasets.load(name).dropna()
    return table.iloc[np.linspace(0, len(table) - 1, min(ROW_COUNT, len(table))).astype(int)]


def build_edited_regression():
    """Return a model written with the public blocks, whose fit is saved without a recipe."""
    wages = load_rows("wages")
    data = models.prepare(wages["education"], wages[["age", "gender"]])
    with pm.Model(coords=data.coords) as model:
        registered = models.register(data)
        mean = models.linear_predictor(data, registered.location).rows
        models.observe("y", pm.StudentT.dist(5, mu=mean, sigma=models.noise_sd(registered)), registered.response)
    return model


def create_catalogue_recipe(name, **options):
    entry = models.CATALOGUE[name]
    table = load_rows(entry.data)
    if "corpus" in entry.columns:
        table = table.assign(text=table["text"].str[:150]).head(20)
    elif entry.data in ("chick_weight", "reaction_times"):
        table = datasets.load(entry.data)
        subjects = table[entry.columns["group"][0]]
        table = table[subjects.isin(subjects.unique()[::7][:8])]
    return posterior.Recipe.of(getattr(models, name), **entry.arguments(table) | options)


def create_recipes():
    """Return each catalogue model with its defaults, and with each option or data set that changes its graph."""
    recipes = {f"default_{name}": create_catalogue_recipe(name) for name in models.CATALOGUE}
    for name, option, value in (
        ("dp_mixture", "discount", 0.1),
        ("dp_regression", "residuals", "location"),
        ("linear_regression", "residuals", "student_t"),
        ("dp_anova", "residuals", "dp"),
        ("dp_fda", "base", "spike_slab"),
        ("convex_mixture", "atoms", "fresh"),
        ("ddp", "weights", "copula"),
        ("probit_sbp", "alpha", 5.0),
        ("mixture_of_experts", "gating", "tree"),
    ):
        recipes[f"{option}_{name}"] = create_catalogue_recipe(name, **{option: value})
    wages, rng = load_rows("wages"), np.random.default_rng(0)
    wide_predictors = rng.normal(size=(ROW_COUNT, 13))
    uncentred = wages["wage"], wages.assign(year=2000 + wages["age"])
    return recipes | {
        "multivariate_dp_mixture": posterior.Recipe.of(models.dp_mixture, load_rows("faithful")),
        "poisson_dp_mixture": posterior.Recipe.of(models.dp_mixture, wages["education"], kernel="poisson"),
        "predictors_hdp_mixture": posterior.Recipe.of(
            models.hdp_mixture, wages["wage"], wages["gender"], X=wages[["age", "union"]], transform="log"
        ),
        "formula_linear_regression": posterior.Recipe.of(
            models.linear_regression, *uncentred, formula="year * gender + year**2"
        ),
        "formula_probit_sbp": posterior.Recipe.of(models.probit_sbp, *uncentred, formula="year * gender + year**2"),
        "wide_gp_regression": posterior.Recipe.of(
            models.gp_regression, 3 * wide_predictors[:, 0] * wide_predictors[:, 1], wide_predictors
        ),
        "wide_logistic_gp_density": posterior.Recipe.of(
            models.logistic_gp_density, wide_predictors[:, 0] * wide_predictors[:, 1], wide_predictors
        ),
    }


def compute_predictions(model, idata, recipe):
    """Return the first document's topic proportions, or the log score of the first two rows."""
    if recipe is None:
        wages = load_rows("wages").head(2)
        return posterior.log_score(model, idata, wages["education"], X=wages[["age", "gender"]]).values
    if "corpus" in recipe.data:
        return posterior.topic_shares(model, idata).to_numpy()[0]
    rows = recipe.rows(np.arange(2)).data
    return posterior.log_score(model, idata, **rows | ({"X": recipe.design(rows["X"])} if "X" in rows else {})).values


def compute_log_prior(model, idata):
    """Return the log prior density of the first draw, or None if the fit omits a free variable."""
    draw = idata["posterior"].isel(chain=0, draw=0)
    if any(variable.name not in draw for variable in model.free_RVs):
        return None
    values = {variable: draw[variable.name].values.astype(variable.dtype) for variable in model.free_RVs}
    inputs = {variable: variable.type() for variable in model.free_RVs}
    terms = pm.logprob.conditional_logp(inputs).values()
    with pytensor.config.change_flags(cxx=""):
        total = sum(term.sum() for term in terms)
        function = pytensor.function(list(inputs.values()), total, mode="FAST_COMPILE")
    return float(function(*values.values()))


def write_fixtures():
    expected = json.loads(EXPECTED_PATH.read_text())
    for name, recipe in (create_recipes() | {"edited_regression": None}).items():
        path = SAVED_DIRECTORY / f"format{FORMAT_VERSION}_{name}.nc"
        if path.exists():
            continue
        model = build_edited_regression() if recipe is None else recipe.build()
        idata = sampling.sample(model, **SAMPLE_OPTIONS)
        expected[path.stem] = {
            "groups": sorted(idata.children),
            "waic": float(diagnostics.waic(idata).elpd),
            "predictions": compute_predictions(model, idata, recipe).tolist(),
            "log_prior": compute_log_prior(model, idata),
        }
        posterior.save(path, idata, recipe)
        EXPECTED_PATH.write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    write_fixtures()
