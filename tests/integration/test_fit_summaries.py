"""Summaries of named models, of sliced fits, and of components that vary by row."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pymc as pm
import pytest

from stickbreak import diagnostics, models, posterior, sampling
from stickbreak.posterior.prior.sampling import sample_prior_variables
from stickbreak.sampling.runner.inference_data import build_idata, create_deterministics_adder
from support.edited_model_cases import EDITED_CASES
from support.fitting import sample_short_chains
from support.model_cases import GATED_CASES, MIXTURE_CASES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BUILDERS = (
    MIXTURE_CASES
    | GATED_CASES
    | EDITED_CASES
    | {"lda": lambda: models.lda([[5, 4, 0], [0, 1, 6]], topics=4, eta=1, alpha=1)}
)
CHAIN_COUNT, DRAW_COUNT = 3, 8


def make_fit(model):
    """Return prior draws in the form of a monitored fit from pm.sample, which stores no labels."""
    draws = {
        name: values.values[0] for name, values in sample_prior_variables(model, CHAIN_COUNT * DRAW_COUNT, 1).items()
    }
    draws = create_deterministics_adder(model, draws)(draws)
    shaped = {name: values.reshape(CHAIN_COUNT, DRAW_COUNT, *values.shape[1:]) for name, values in draws.items()}
    return sampling.monitor(model, build_idata(model, shaped, 0))


def compute_summaries(model):
    """Return the numbers of each summary that applies to `model`, by name."""
    idata, query = make_fit(model), {}
    if "predictor" in model.coords:
        query["X"] = np.array([[0.0, 1], [2, 0]])[:, : len(model.coords["predictor"])]
    if "spline" in model.coords:
        query["time"] = [1.0, 2.0]
    if "group" in model.coords:
        query["group"] = [0, 1]
    functions = {
        "mean": lambda: posterior.mean(model, idata, **query),
        "coefficients": lambda: posterior.coefficients(model, idata).drop(columns="reference"),
        "terms": lambda: posterior.coefficients(model, idata).index,
        "clustering": lambda: posterior.clustering(model, idata).parameters,
        "experts": lambda: posterior.experts(model, idata),
        "relevance": lambda: posterior.relevance(model, idata),
        "coverage": lambda: posterior.coverage(model, idata),
        "active_basis": lambda: posterior.active_basis(model, idata),
        "share": lambda: posterior.share(model, idata),
        "top_words": lambda: posterior.top_words(model, idata),
        "diagnostics": lambda: diagnostics.convergence(idata).table["mean"],
    }
    results = {}
    for name, function in functions.items():
        with suppress(ValueError):
            results[name] = pd.DataFrame(np.asarray(function()).reshape(-1))
    return results


@pytest.mark.parametrize("name", ["residual_both", "fda_spike_slab", "softmax", "logistic_gp", "convex_shared", "lda"])
def test_named_model_has_the_summaries_of_an_unnamed_one(name):
    expected = compute_summaries(BUILDERS[name]())
    with pm.Model(name="reg") as outer:
        inner = BUILDERS[name]()
    assert expected.keys() & {"mean", "top_words"}
    for model in (inner, outer):
        actual = compute_summaries(model)
        assert actual.keys() == expected.keys()
        for summary in expected:
            pd.testing.assert_frame_equal(actual[summary], expected[summary], obj=summary)


def test_copy_of_a_named_model_predicts():
    with pm.Model(name="reg") as model:
        MIXTURE_CASES["residual_both"]()
    idata, new_rows = sample_short_chains(model, engine="gibbs", draws=5, tune=5), [[0.0, 1.0]]
    np.testing.assert_allclose(*(posterior.mean(candidate, idata, X=new_rows) for candidate in (model.copy(), model)))


def test_shared_table_of_a_network_in_a_named_model():
    with pm.Model(name="reg"):
        model = models.discrete_network(dict.fromkeys("abc", (0, 1, 1)), {"b": ["a"], "c": ["b"]}, shared=True)
    assert [rv.name.split("::")[-1] for rv in model.free_RVs] == ["p_a", "p_shared"]


SLICES = [{"draw": slice(3, None)}, {"draw": slice(None, None, 3)}, {"chain": [2, 0], "draw": [7, 1]}]


@pytest.mark.parametrize("name", ["dp_mixture", "softmax", "nested_fresh", "anova"])
def test_allocations_of_a_sliced_fit_are_a_slice_of_the_allocations(name):
    idata = make_fit(model := BUILDERS[name]())
    expected = posterior.allocations(model, idata)
    for indexers in SLICES:
        actual = posterior.allocations(model, sliced := idata.isel(indexers))
        np.testing.assert_array_equal(actual, expected.isel(indexers))
        cluster_counts = np.apply_along_axis(lambda labels: len(set(labels)), -1, actual.values)
        np.testing.assert_array_equal(cluster_counts, sliced["posterior"]["n_clusters"])


def test_stored_allocations_follow_a_posterior_that_is_sliced_alone():
    idata = sample_short_chains(model := MIXTURE_CASES["dp_mixture"](), draws=DRAW_COUNT, chains=CHAIN_COUNT, tune=5)
    for indexers in SLICES:
        (sliced := idata.copy())["posterior"] = idata["posterior"].to_dataset().isel(indexers)
        np.testing.assert_array_equal(posterior.allocations(model, sliced), idata["allocations"]["y"].isel(indexers))


def test_topic_counts_of_a_sliced_fit_match_n_clusters():
    idata = make_fit(model := BUILDERS["lda"]())
    for sliced in map(idata.isel, SLICES):
        expected = sliced["posterior"]["n_clusters"].to_series().value_counts(normalize=True).sort_index()
        assert posterior.topic_count(model, sliced).to_dict() == expected.to_dict()


def test_clustering_with_known_row_sds():
    row_sds = np.linspace(0.1, 0.5, 20)
    y = np.tile([-10, 10], 10) + np.random.default_rng(0).normal(0, row_sds)
    with pm.Model() as model:
        mu = pm.Normal("mu", [-10, 10], 1e-3)
        pm.NormalMixture("y", pm.Dirichlet("w", [50, 50]), mu, row_sds[:, None], observed=y)
    medians = posterior.clustering(model, make_fit(model)).parameters["median"].unstack()
    np.testing.assert_allclose(sorted(medians["mean of y"]), [-10, 10], atol=0.01)
    np.testing.assert_allclose(medians["sd of y"], np.sqrt(np.mean(row_sds**2)))


@pytest.mark.parametrize("name", ["gamma", "exposures", "negative_binomial", "censored", "grouped_gamma"])
def test_clustering_of_other_families(name):
    parameters = posterior.clustering(model := EDITED_CASES[name](), make_fit(model)).parameters
    assert (parameters.xs("sd of y", level="parameter")["median"] > 0).all()
