"""Polynomial regression and the network builders, against their closed forms."""

from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

from stickbreak import diagnostics, models, posterior
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from support.assertions import assert_mean
from support.fitting import fit_model

RNG = np.random.default_rng(0)
STATES = pd.DataFrame(RNG.integers(3, size=(30, 4)), columns=[*"abcd"])
CHAIN = {node: before for before, node in pairwise("abcd")}


def test_polynomial_regression_has_the_exact_posterior():
    x, y = np.linspace(10, 30, 9), RNG.normal(size=9)
    powers = ((np.append(x, 35) - 20) / 10)[:, None] ** np.arange(3)
    covariance = np.linalg.inv(np.eye(3) / 4 + powers[:-1].T @ powers[:-1] / 0.25)
    mean = np.median(y) + powers[-1] @ covariance @ powers[:-1].T @ (y - np.median(y)) / 0.25
    model = models.polynomial_regression(y, x, degree=2, noise=0.5, weight_sd=2)
    draws = posterior.mean(model, fit_model(model, engine="gibbs"), X=[35]).values[..., 0]
    assert_mean(draws, mean)
    assert_mean((draws - mean) ** 2, powers[-1] @ covariance @ powers[-1])
    assert diagnostics.convergence(fit_model(models.polynomial_regression(y, x, degree=0), engine="gibbs")).ok


def test_discrete_networks_have_the_textbooks_numbers_of_parameters():
    full, binary = {node: [*"abcd"][:index] for index, node in enumerate("abcd")}, STATES > 0
    networks = [(STATES, {}), (STATES, CHAIN), (STATES, full), (binary, {"d": [*"abc"]})]
    counts = [models.free_parameters(models.discrete_network(*arguments)) for arguments in networks]
    assert counts == [4 * 2, 2 + 3 * 3 * 2, 3**4 - 1, 3 + 2**3]
    assert models.free_parameters(models.discrete_network(STATES, CHAIN, shared=True)) == 3**2 - 1
    assert models.free_parameters(models.discrete_network(binary, {"d": [*"abc"]}, logistic="d")) == 3 + 4


def test_a_polynomial_is_cross_validated_and_may_fit_exactly():
    recipe = posterior.Recipe.of(models.polynomial_regression, [1.0, 3, 5, 7], [0, 1, 2, 3], degree=1, noise=0.1)
    model = recipe.rows(np.arange(3)).build()
    assert model["X"].get_value().size == len(model.coords["row"]) == 3
    assert model["weight_sd"].get_value() == pytest.approx(5 * np.std([1, 3, 5]))


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame({"a": pl.Series(["low", "high", "low"], dtype=pl.Enum(["low", "mid", "high"]))}),
        {"a": pl.Series(["low", "high", "low"], dtype=pl.Enum(["low", "mid", "high"]))},
        {"a": pd.Categorical(["low", "high", "low"], ["low", "mid", "high"])},
    ],
)
def test_declared_categories_are_the_states(table):
    model = models.discrete_network(table, {})
    assert model.coords["a_state"] == ("low", "mid", "high")
    assert model.rvs_to_values[model["a"]].data.tolist() == [0, 2, 0]


def test_a_shared_table_has_every_state_of_the_chain():
    table = {"a": [2, 1, 2, 1], "b": [0, 1, 2, 1], "c": [2, 1, 0, 0]}
    model = models.discrete_network(table, {"b": "a", "c": "b"}, shared=True)
    assert model.coords["a_state"] == (0, 1, 2)
    assert {node: model.rvs_to_values[model[node]].data.tolist() for node in table} == table


def test_the_prior_admits_a_small_residual_variance():
    x, noise = np.random.default_rng(1).normal(size=(2, 100))
    model = models.linear_gaussian_network({"x": x, "y": x + 0.002 * noise}, {"y": "x"})
    scale = evaluate_expressions([model["v_y"].owner.inputs[-1]])[0]
    assert scale == pytest.approx(0.01 * 0.002**2, rel=0.4)


@pytest.mark.parametrize(
    ("builder", "name"), [(models.linear_gaussian_network, "mean"), (models.discrete_network, "a_state")]
)
def test_a_column_may_not_have_a_name_that_the_model_makes(builder, name):
    with pytest.raises(ValueError, match=f"column '{name}'"):
        builder(STATES.rename(columns={"b": name}), {})


def compute_log_likelihood(model, values):
    transforms, point = model.rvs_to_transforms, {}
    for rv in model.free_RVs:
        unconstrained = transforms[rv].forward(rv, *rv.owner.inputs) if transforms[rv] else rv
        (point[model.rvs_to_values[rv]],) = evaluate_expressions([unconstrained], {rv: np.asarray(values[rv.name])})
    return sum(evaluate_expressions(model.logp(model.observed_RVs, sum=False), point))


def test_a_discrete_network_factorises_as_its_graph_says():
    table = STATES.assign(b=STATES["b"] > 0, d=STATES["d"] > 1)[["d", "c", "b", "a"]]
    values = {
        "p_a": RNG.dirichlet(np.ones(3)),
        "p_b": np.array([0.3, 0.7]),
        "p_c": RNG.dirichlet(np.ones(3), (2, 3)),
        "w_d": [0.5, -2.0],
    }
    model, (d, c, b, a) = (
        models.discrete_network(table, {"c": ["b", "a"], "d": "b"}, logistic=["d"]),
        table.to_numpy(int).T,
    )
    expected = (
        values["p_a"][a]
        * values["p_b"][b]
        * values["p_c"][b, a, c]
        * stats.bernoulli.pmf(d, special.expit(0.5 - 2 * b))
    )
    np.testing.assert_allclose(compute_log_likelihood(model, values), np.log(expected))


def test_the_recursion_gives_the_joint_normal_of_a_gaussian_network():
    table = pd.DataFrame(RNG.normal(size=(20, 4)) * [1, 100, 0.01, 5] + 50, columns=[*"dcba"])
    model = models.linear_gaussian_network(table, {"b": "a", "c": "a", "d": ["c", "b"]})
    values = {rv.name: RNG.uniform(0.5, 1.5, rv.shape.eval(mode="FAST_COMPILE")) for rv in model.free_RVs}
    values |= {f"v_{node}": table[node].var() for node in table}
    mean, covariance = evaluate_expressions(
        [model["mean"], model["covariance"]], {model[name]: np.asarray(value) for name, value in values.items()}
    )
    expected = stats.multivariate_normal(mean, covariance).logpdf(table[list(model.coords["node"])])
    np.testing.assert_allclose(compute_log_likelihood(model, values), expected)
    assert models.free_parameters(model) == 2 * 4 + 4


@pytest.mark.slow
def test_networks_are_sampled_and_compared_by_whole_rows():
    table = STATES.assign(b=STATES["a"].where(STATES["c"] > 0, STATES["b"]))[["a", "b"]]
    fits = {
        name: fit_model(models.discrete_network(table, links), engine="nuts", chains=2, cores=1)
        for name, links in {"none": {}, "link": {"b": "a"}}.items()
    }
    counts = pd.crosstab(table["a"], table["b"]).to_numpy() + 1
    assert_mean(fits["link"]["posterior"]["p_b"][..., 1, 2], counts[1, 2] / counts[1].sum())
    assert diagnostics.waic(fits["link"]).n_data_points == 30
    assert list(diagnostics.compare(fits).index) == ["link", "none"]


@pytest.mark.parametrize(
    ("parents", "options", "message"),
    [
        ({"a": "b", "b": "a"}, {}, "cycle, [ab] -> "),
        ({"a": "z"}, {}, "names 'z'"),
        ({"a": ["b", "b"]}, {}, "twice"),
        ([("a", "b")], {}, "must be a dict"),
        ({"a": ["b", "c"]}, {"shared": True}, "needs chains"),
        ({"a": "b"}, {"logistic": ["a"]}, "binary"),
        ({}, {"prior": 0}, "prior must be"),
    ],
)
def test_bad_graphs_are_named(parents, options, message):
    with pytest.raises(ValueError, match=message):
        models.discrete_network(STATES, parents, **options)
