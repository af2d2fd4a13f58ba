"""Small edited models that together cover every generic update."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from stickbreak import models
from support.model_cases import COUNTS, GROUP, GROUPED_Y, ORDERED, X, Y

K = 4
EXPOSURE, CENSORING_LIMITS = np.array([0.5, 1, 2, 1, 3, 1.5]), np.array([9, 9, 2.0, 9, 4.1, 4.5])
EDITED_CASES = {}


def register_case(define_variables):
    """Add to `EDITED_CASES` a builder that calls `define_variables` inside a new model."""

    def build_model():
        with pm.Model(coords={"group": range(4), "pair": range(2), "component": range(K)}) as model:
            define_variables()
        return model

    EDITED_CASES[define_variables.__name__] = build_model
    return build_model


def create_stick_weights():
    return models.stick_breaking("w", pm.Gamma("alpha", 4, 3), K)


def create_means():
    return pm.Normal("mu", 2, 2, shape=K)


def create_sds():
    return pm.InverseGamma("variance", 3, 2, shape=K) ** 0.5


@register_case
def half_normal_scale():
    sigma = pm.HalfNormal("sigma", 1.5, shape=K)
    pm.NormalMixture("y", create_stick_weights(), models.component_mean("mu", 1.6, sigma**2 / 10), sigma, observed=Y)


@register_case
def log_normal_scale():
    sigma = 0.2 + pm.LogNormal("sigma", pm.Normal("typical", 0, 0.5), 0.7, shape=K)
    pm.NormalMixture("y", create_stick_weights(), create_means(), sigma, observed=Y)


@register_case
def student_t_means():
    variance = pm.InverseGamma("variance", 3, pm.Gamma("b", 4, 2), shape=K)
    mu = pm.StudentT("mu", 3, mu=2, sigma=variance**0.5, shape=K)
    pm.NormalMixture("y", create_stick_weights(), mu, variance**0.5, observed=Y)


@register_case
def both_general():
    mu = pm.Normal("centre", 2, 1) + pm.HalfNormal("width", 2) * pm.Laplace("z", 0, 1, shape=K)
    shift = pm.Normal("beta", 0, 0.5, shape=2) @ X.T
    pm.NormalMixture("y", create_stick_weights(), mu + shift[:, None], pm.Uniform("sigma", 0.3, 2, shape=K), observed=Y)


@register_case
def shared_scale():
    shift = pm.Laplace("beta", 0, 0.4, shape=2) @ X.T
    pm.NormalMixture(
        "y", create_stick_weights(), create_means() + shift[:, None], 0.6 + pm.HalfCauchy("sigma", 1), observed=Y
    )


@register_case
def ordered_heavy_means():
    mu = pm.StudentT("mu", 4, mu=[0, 1.5, 3, 4.5], sigma=1, transform=ORDERED)
    pm.NormalMixture("y", create_stick_weights(), mu, pm.HalfNormal("sigma", 1.5, shape=K), observed=Y)


@register_case
def different_scales():
    sigma = pm.LogNormal("sigma", [-1, 0, 0.5, 0], [0.3, 0.5, 0.5, 1])
    pm.NormalMixture("y", create_stick_weights(), pm.Normal("mu", [0, 2, 4, 1], 1), sigma, observed=Y)


@register_case
def log_normal_concentration():
    w = models.stick_breaking("w", pm.LogNormal("alpha", 0.3, 0.6), K)
    pm.NormalMixture(
        "y", w, create_means(), pm.InverseGamma("variance", 3, pm.HalfNormal("b", 2), shape=K) ** 0.5, observed=Y
    )


@register_case
def one_component():
    pm.Normal(
        "y",
        pm.StudentT("level", 3, mu=1, sigma=1) + X @ pm.Normal("beta", 0, 0.5, shape=2),
        0.6 + pm.HalfNormal("sigma"),
        observed=Y,
    )


@register_case
def one_tied_component():
    pm.modelcontext(None).add_coord("only", [0])
    sigma = pm.HalfNormal("sigma", 3, dims="only")
    pm.NormalMixture("y", np.ones(1), pm.Normal("mu", -2, sigma, dims="only"), sigma, observed=Y)


@register_case
def uneven_counts():
    pm.Mixture(
        "y", pm.Dirichlet("w", [3, 2, 1, 0.5]), pm.Poisson.dist(pm.LogNormal("rate", 0.5, 1, shape=K)), observed=COUNTS
    )


@register_case
def softmax_weights():
    w = pt.special.softmax(pm.Normal("score", 0, pm.HalfNormal("unevenness"), shape=K))
    pm.NormalMixture("y", w, create_means(), create_sds(), observed=Y)


@register_case
def base_hyperprior():
    rate = pm.Gamma("rate", pm.Gamma("A", 6, 3), pm.Gamma("B", 3, 5), shape=K)
    pm.Mixture("y", create_stick_weights(), pm.Poisson.dist(rate), observed=COUNTS)


@register_case
def student_t():
    component = pm.StudentT.dist(pm.Gamma("nu", 6, 1), mu=create_means(), sigma=pm.LogNormal("sigma", 0, 0.5, shape=K))
    pm.Mixture("y", create_stick_weights(), component, observed=Y)


@register_case
def gamma():
    component = pm.Gamma.dist(pm.Gamma("shape", 8, 2, shape=K), pm.LogNormal("rate", 0.5, 0.7, shape=K))
    pm.Mixture("y", create_stick_weights(), component, observed=Y)


@register_case
def uneven_gamma():
    component = pm.Gamma.dist(12.0, 12.0 / pm.LogNormal("mean", 0.5, 1, shape=K))
    pm.Mixture("y", pm.Dirichlet("w", [3, 2, 1, 0.5]), component, observed=Y)


@register_case
def uneven_normal():
    sigma = pm.HalfNormal("sigma", 1.0, shape=K)
    pm.NormalMixture("y", pm.Dirichlet("w", [3, 2, 1, 0.5]), create_means(), sigma, observed=Y)


@register_case
def negative_binomial():
    mean = pt.exp(
        pm.Normal("mu", 0.5, 0.7, shape=K)
        + (pm.Normal("level", 0, 0.3) + pm.Normal("slope", 0, 0.15) * X[:, 0])[:, None]
    )
    pm.Mixture("y", create_stick_weights(), pm.NegativeBinomial.dist(mean, pm.Gamma("size", 6, 1)), observed=COUNTS)


@register_case
def bernoulli():
    pm.Mixture("y", create_stick_weights(), pm.Bernoulli.dist(pm.Beta("p", 1, 2, shape=K)), observed=(COUNTS > 0) * 1)


@register_case
def exposures():
    rate = pm.Data("X", EXPOSURE)[:, None] * pm.Gamma("rate", 2, 1, shape=K)
    pm.Mixture("y", create_stick_weights(), pm.Poisson.dist(rate), observed=COUNTS)


@register_case
def tied_counts():
    rate = pm.Gamma("rate", [1, 2, 5, 3], 0.7) * pm.LogNormal("overall", 0, 0.3)
    pm.Mixture("y", create_stick_weights(), pm.Poisson.dist(rate * EXPOSURE[:, None]), observed=COUNTS)


def create_hdp_weights():
    global_weights = models.stick_breaking("common", 1.5, K)
    return models.dirichlet_weights("w", pm.Gamma("alpha", 12, 3) * global_weights, dims=("group", "component"))[GROUP]


@register_case
def hdp_intercept():
    effect = pm.Normal("effect", 0, pm.HalfNormal("tau", 1), dims="group")
    pm.NormalMixture(
        "y", create_hdp_weights(), effect[GROUP][:, None] + create_means(), create_sds(), observed=GROUPED_Y
    )


@register_case
def grouped_gamma():
    component = pm.Gamma.dist(3.0, pm.LogNormal("rate", 0.3, 0.8, shape=K))
    pm.Mixture("y", create_hdp_weights(), component, observed=GROUPED_Y)


@register_case
def grouped_fresh_gamma():
    group_index, w = (
        pm.Data("member", GROUP // 2),
        models.stick_breaking("w", pm.Gamma("alpha", 4, 3), K, dims=("pair", "atom")),
    )
    rate = pm.LogNormal("rate", pm.Normal("typical", 0.3, 0.5), 0.7, shape=2 * K)[models.own_atoms(2, K)[group_index]]
    pm.Mixture("y", w[group_index], pm.Gamma.dist(3.0, rate), observed=GROUPED_Y)


@register_case
def smooth_mean():
    gp = pm.gp.HSGP([3], L=[6], cov_func=pm.HalfNormal("eta") ** 2 * pm.gp.cov.ExpQuad(1, pm.Gamma("ell", 4, 2)))
    pm.NormalMixture(
        "y", create_stick_weights(), gp.prior("f", X[:, :1])[:, None] + create_means(), create_sds(), observed=Y
    )


@register_case
def censored():
    mixture = pm.NormalMixture.dist(
        create_stick_weights(),
        create_means() + pm.Normal("slope", 0, 0.3) * pm.Data("X", X[:, 0])[:, None],
        create_sds(),
    )
    pm.Censored("y", mixture, lower=0.3, upper=CENSORING_LIMITS, observed=Y)


@register_case
def censored_logistic():
    mixture = pm.Mixture.dist(create_stick_weights(), pm.Logistic.dist(create_means(), create_sds() / 2))
    pm.Censored("y", mixture, lower=0.3, upper=CENSORING_LIMITS, observed=Y)


@register_case
def potential():
    pm.NormalMixture("y", create_stick_weights(), mu := create_means(), create_sds(), observed=Y)
    pm.Potential("apart", -1 / (1 + (mu[0] - mu[1]) ** 2) * 3)


@register_case
def tied_with_hyperprior():
    mu = pm.Normal("mu", pm.Normal("centre", 2, 1), pm.Gamma("width", 4, 3), shape=K)
    pm.Mixture("y", create_stick_weights(), pm.Laplace.dist(mu, pm.LogNormal("scale", 0, 0.4, shape=K)), observed=Y)
    pm.Potential("near", -((mu[-1] - mu[0]) ** 2) / 4)


@register_case
def second_observed():
    sigma = pm.InverseGamma("variance", 3, pm.Gamma("b", 4, 2), shape=K) ** 0.5
    pm.NormalMixture("y", w := create_stick_weights(), mu := create_means(), sigma, observed=Y)
    pm.Normal("survey", (w * mu).sum(), 1.0, observed=[3.5, 4.0])
