"""Prior summaries, prior predictive plots and sensitivity plots."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from stickbreak import models, posterior
from support.assertions import MAX_ABS_Z_SCORE
from support.edited_model_cases import EDITED_CASES
from support.fitting import sample_short_chains
from support.model_cases import GATED_CASES, MIXTURE_CASES, Y


@pytest.mark.parametrize("discount", [0.0, 0.3])
def test_expected_clusters_match_the_chinese_restaurant_recursion(discount):
    expected = 0.0
    for row in range(200):
        expected += (1.7 + discount * expected) / (1.7 + row)
    assert models.expected_clusters(200, 1.7, discount) == pytest.approx(expected)
    assert models.alpha_for_clusters(200, expected, discount) == pytest.approx(1.7)


@pytest.mark.parametrize("clusters", [1, 50, 0.5, np.nan, "3"])
def test_an_impossible_number_of_clusters_is_rejected(clusters):
    with pytest.raises(ValueError, match="clusters must"):
        models.alpha_for_clusters(50, clusters)


def test_simulated_counts_have_the_exact_mean(velocity):
    probabilities = posterior.prior_clusters(models.dp_mixture(velocity, alpha=2.0))
    standard_error = np.sqrt(probabilities @ (probabilities.index - probabilities.attrs["mean"]) ** 2 / 1_000)
    assert (
        abs(probabilities.attrs["mean"] - models.expected_clusters(len(velocity), 2.0))
        < MAX_ABS_Z_SCORE * standard_error
    )


def test_priors_are_in_the_datas_units(wages):
    model = models.dp_regression(wages["wage"], wages[["education", "experience"]])
    table, sd = posterior.priors(model), 10 * wages["wage"].std(ddof=0) / models.robust_scale(wages["education"].values)
    assert table.loc["beta[education]", "prior"] == f"Normal(mean 0, sd {sd:.4g})"
    assert abs(stats.norm.cdf(table.loc["beta[education]", "upper"] / sd) - 0.95) < MAX_ABS_Z_SCORE * np.sqrt(
        0.95 * 0.05 / 1_000
    )
    assert "b" in table.loc["variance", "prior"].split("scale")[1]


@pytest.mark.slow
def test_a_potential_is_part_of_the_prior():
    with pm.Model() as model:
        pm.Potential("penalty", -50 * ((centre := pm.Normal("centre")) - 5) ** 2)
        pm.Normal("y", centre, observed=Y)
    assert posterior.priors(model).loc["centre", "median"] == pytest.approx(500 / 101, abs=0.05)


@pytest.mark.parametrize(
    "name", ["dp_multivariate", "dp_poisson", "hdp", "convex_fresh", "nested_fresh", "anova", "gamma", "kernel"]
)
def test_prior_checks_of_other_families(name):
    model = (MIXTURE_CASES | GATED_CASES | EDITED_CASES)[name]()
    table = posterior.priors(model)
    assert list(table.index[table.isna().any(axis=1)]) == ["w_log_masses"] * (name == "hdp")
    assert posterior.prior_clusters(model, draws=30).sum() == pytest.approx(1)
    query = {"X": [[1.0, 0.0]]} if name == "kernel" else {}
    assert len(posterior.plot_prior(model, **query).lines) == 11


def test_results_under_two_priors_are_overlaid():
    fits = {
        f"${alpha}$": (model := models.dp_mixture(Y, alpha=alpha), sample_short_chains(model)) for alpha in (0.2, 5.0)
    }
    for of in ("density", "n_clusters", "b"):
        texts = posterior.plot_sensitivity(fits, of=of).get_legend().get_texts()
        assert [(text.get_text(), text.get_parse_math()) for text in texts] == [(name, False) for name in fits]
    assert len(posterior.plot_prior_clusters(*fits["$5.0$"]).lines) == 2
    with pytest.raises(ValueError, match="no scalar variable named 'mu'"):
        posterior.plot_sensitivity(fits, of="mu")
