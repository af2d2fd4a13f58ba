"""Small models that together cover every block, move and option of the compiled sampler."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from stickbreak import models

Y = np.array([0.3, 1.2, 2.0, 2.4, 4.1, 4.5])
COUNTS = np.array([0, 1, 1, 4, 7, 9])
X = np.column_stack([[0.0, 1, 2, 3, 4, 5], [1.0, 0, 1, 1, 0, 0]])
MULTIVARIATE_Y = np.column_stack([Y, [1.0, 0.2, 2.5, 1.1, 3.0, 0.7], [2.0, 2.2, 0.5, 1.9, 0.3, 1.0]])
ORDERED = pm.distributions.transforms.ordered


def known_variance():
    with pm.Model() as model:
        w = models.stick_breaking("w", pm.Gamma("alpha", 2, 1), 4)
        pm.NormalMixture("y", w, pm.Normal("mu", 0, 1.5, shape=4), 1.0, observed=Y)
    return model


def pitman_yor():
    with pm.Model() as model:
        w = models.stick_breaking("w", pm.Exponential("alpha", 1), 5, discount=0.3)
        variance = pm.InverseGamma("variance", 3, 2, shape=5)
        mu = pm.Normal("mu", 1, pt.sqrt(2 * variance), shape=5)
        pm.NormalMixture("y", w, mu, pt.sqrt(variance), observed=Y)
    return model


def independent_precision():
    with pm.Model() as model:
        w = pm.Dirichlet("share", pm.Gamma("mass", 2, 1) / 4 * np.ones(4))
        tau = pm.Gamma("tau", 2, pm.Gamma("rate", 3, 3), shape=4)
        pm.NormalMixture("data", w, pm.Normal("centre", 0, 2, shape=4), tau=tau, observed=Y)
    return model


def independent_precision_truncated():
    """A model whose moves permute the variances with the components, and are often rejected at the low truncation."""
    with pm.Model() as model:
        w = models.stick_breaking("w", 3.0, 3)
        pm.NormalMixture("y", w, pm.Normal("mu", 0, 2, shape=3), tau=pm.Gamma("tau", 1, 1, shape=3), observed=Y)
    return model


def shared_tied_variance():
    with pm.Model() as model:
        w = pm.StickBreakingWeights("w", pm.Gamma("alpha", 6, 3), 3)
        tau = pm.Truncated("tau", pm.Gamma.dist(2, 2), upper=1.5)
        mu = pm.Normal("mu", 0, tau=0.5 * tau, shape=4)
        slope = pm.Normal("slope", 0.5, 0.7)
        pm.NormalMixture("y", w, mu + (slope * X[:, 0] + 2)[:, None], tau=tau, observed=Y)
    return model


def ordered_means():
    with pm.Model() as model:
        w = models.stick_breaking("w", 1.0, 3)
        variance = pm.InverseGamma("variance", 3, 2, shape=3)
        mu = pm.Normal("mu", [-1, 0, 1], pt.sqrt(2 * variance), transform=ORDERED)
        pm.NormalMixture("y", w, mu + (pm.Normal("slope") * X[:, 1])[:, None], pt.sqrt(variance), observed=Y)
    return model


def different_priors():
    with pm.Model() as model:
        w = pm.Dirichlet("w", [0.5, 1.0, 2.0])
        variance = pm.InverseGamma("variance", [2, 3, 4], [1, 4, 2])
        pm.NormalMixture("y", w, pm.Normal("mu", [-1, 0, 2], [1, 2, 1]), pt.sqrt(variance), observed=Y)
    return model


def different_rates():
    with pm.Model() as model:
        w = models.stick_breaking("w", pm.Gamma("alpha", 2, 1), 3)
        pm.Mixture("y", w, pm.Poisson.dist(pm.Gamma("rate", [1, 2, 5], [0.5, 0.5, 1])), observed=COUNTS)
    return model


def wishart():
    with pm.Model() as model:
        w = models.stick_breaking("w", 1.5, 4)
        covariance = pt.linalg.inv(pm.Wishart("precision", 4, [[0.5, 0.2], [0.2, 0.4]], shape=(4, 2, 2)))
        mu = pm.MvNormal("mu", [1.0, 0.0], cov=2 * covariance, shape=(4, 2))
        pm.Mixture("y", w, pm.MvNormal.dist(mu, cov=covariance), observed=MULTIVARIATE_Y[:, :2])
    return model


def fixed_student_t():
    with pm.Model() as model:
        mean = pm.Normal("beta", 0, 1, shape=2) @ X.T
        pm.StudentT("y", 3, mu=mean, lam=pm.Gamma("lam", 2, 1), observed=Y)
    return model


def plain_hdp():
    """An HDP written with ``pm.Dirichlet`` instead of the library's blocks."""
    with pm.Model() as model:
        global_weights = models.stick_breaking("common", 2.0, 3)
        group_weights = pm.Dirichlet("own", global_weights * pm.Gamma("alpha", 20, 2), shape=(2, 3))
        pm.NormalMixture("y", group_weights[[0, 1, 0, 0, 1, 1]], pm.Normal("mu", 0, 2, shape=3), 1.0, observed=Y)
    return model


def other_scales():
    """A subject model with a non-conjugate prior on each variable that supports one."""
    data = models.prepare(GROUPED_Y, group=GROUP)
    with pm.Model(coords=data.coords) as model:
        w, group_index = models.stick_breaking("w", pm.LogNormal("alpha", 0, 0.5), 3), models.register_groups(data)
        effect = models.Deviation(pt.ones((len(GROUPED_Y), 1)), pm.Exponential("tau", 1)[None])
        dist = pm.Normal.dist(pm.Normal("mu", 0, 2, shape=3), 2 * pm.HalfNormal("sigma"))
        models.observe_groups("y", w, dist, group_index, GROUPED_Y, deviation=effect)
    return model


FIXED_SCALING = {"location": 1.0, "scale": 2.0, "resolution": 0.0}
ROUNDED_SCALING = FIXED_SCALING | {"resolution": 1.0}
BUILDER_CASES = {
    "dp_mixture": partial(models.dp_mixture, Y, truncation=4, **FIXED_SCALING),
    "dp_mixture_rounded_log": partial(
        models.dp_mixture, Y, truncation=12, transform="log", discount=0.2, **ROUNDED_SCALING
    ),
    "dp_multivariate": partial(models.dp_mixture, MULTIVARIATE_Y[:, :2], truncation=4, **FIXED_SCALING),
    "dp_multivariate_rounded": partial(
        models.dp_mixture, MULTIVARIATE_Y, truncation=3, transform="log", **ROUNDED_SCALING
    ),
    "dp_poisson": partial(models.dp_mixture, COUNTS, kernel="poisson", truncation=5, location=2.0, scale=2.0),
    "finite_sparse": partial(models.finite_mixture, Y, components=4, weight_prior=0.3, **ROUNDED_SCALING),
    "finite_one": partial(models.finite_mixture, Y, components=1, **FIXED_SCALING),
    "residual_scale": partial(models.dp_regression, Y, X, residuals="scale", truncation=4, **ROUNDED_SCALING),
    "residual_location": partial(models.dp_regression, Y, X, residuals="location", truncation=4, **ROUNDED_SCALING),
    "residual_both": partial(models.dp_regression, Y, X, residuals="location_scale", truncation=4, **FIXED_SCALING),
    "linear_normal": partial(models.linear_regression, Y, X, transform="log", **FIXED_SCALING),
    "linear_student_t": partial(models.linear_regression, Y, X, residuals="student_t", **ROUNDED_SCALING),
}
GROUP, TIME = np.array([2, 0, 1, 0, 3, 0, 1, 3]), np.array([0.0, 0, 1, 1, 1, 3, 2, 4])
GROUPED_Y, PREDICTOR_OPTIONS = np.append(Y, [1.7, 3.3]), {"X": np.array([0.0, 1, 0, 2, 1, 0, 3, 1])}
LOW_TRUNCATION_OPTIONS = FIXED_SCALING | {"truncation": 4}
GROUPED_CASES = {
    "hdp": partial(models.hdp_mixture, GROUPED_Y, GROUP, **LOW_TRUNCATION_OPTIONS),
    "hdp_long": partial(
        models.hdp_mixture, GROUPED_Y, GROUP % 2, truncation=12, transform="log", **PREDICTOR_OPTIONS, **ROUNDED_SCALING
    ),
    "independent": partial(models.independent_dps, GROUPED_Y, GROUP % 3, **PREDICTOR_OPTIONS, **LOW_TRUNCATION_OPTIONS),
    "convex_shared": partial(models.convex_mixture, GROUPED_Y, GROUP, **LOW_TRUNCATION_OPTIONS),
    "convex_fresh": partial(models.convex_mixture, GROUPED_Y, GROUP % 3, atoms="fresh", **LOW_TRUNCATION_OPTIONS),
    "ar_shared": partial(models.ar_mixture, GROUPED_Y, GROUP, alpha=2.0, **PREDICTOR_OPTIONS, **LOW_TRUNCATION_OPTIONS),
    "ar_fresh": partial(models.ar_mixture, GROUPED_Y, GROUP, atoms="fresh", truncation=3, **ROUNDED_SCALING),
    "nested_fresh": partial(models.nested_dp, GROUPED_Y, GROUP, inner_truncation=3, truncation=3, **ROUNDED_SCALING),
    "nested_fresh_long": partial(
        models.nested_dp, GROUPED_Y, GROUP, inner_truncation=8, truncation=6, **PREDICTOR_OPTIONS, **FIXED_SCALING
    ),
    "nested_shared": partial(
        models.nested_dp, GROUPED_Y, GROUP, atoms="shared", inner_truncation=4, **LOW_TRUNCATION_OPTIONS
    ),
    "anova": partial(models.dp_anova, GROUPED_Y, GROUP, truncation=3, **PREDICTOR_OPTIONS, **ROUNDED_SCALING),
    "anova_dp": partial(
        models.dp_anova,
        GROUPED_Y,
        GROUP,
        residuals="dp",
        inner_truncation=3,
        **PREDICTOR_OPTIONS,
        **LOW_TRUNCATION_OPTIONS,
    ),
    "anova_normal": partial(
        models.hierarchical_anova, GROUPED_Y, GROUP, transform="log", **PREDICTOR_OPTIONS, **FIXED_SCALING
    ),
    "fda_normal": partial(
        models.dp_fda, GROUPED_Y, TIME, GROUP, knots=0, **PREDICTOR_OPTIONS, **LOW_TRUNCATION_OPTIONS
    ),
    "fda_spike_slab": partial(
        models.dp_fda, GROUPED_Y, TIME, GROUP, knots=0, base="spike_slab", deviation=False, **LOW_TRUNCATION_OPTIONS
    ),
    "fda_heavy_tail": partial(
        models.dp_fda, GROUPED_Y, TIME, GROUP, knots=1, base="heavy_tail", **LOW_TRUNCATION_OPTIONS
    ),
    "fda_cohorts": partial(
        models.hdp_fda, GROUPED_Y, TIME, GROUP, GROUP // 3, knots=0, base="spike_slab", **LOW_TRUNCATION_OPTIONS
    ),
    "fda_gp": partial(models.gp_fda, GROUPED_Y, TIME, GROUP, knots=0, **ROUNDED_SCALING),
}
CUSTOM_BUILDERS = [
    known_variance,
    pitman_yor,
    independent_precision,
    independent_precision_truncated,
    shared_tied_variance,
    ordered_means,
    different_priors,
    different_rates,
    wishart,
    fixed_student_t,
    plain_hdp,
    other_scales,
]
MIXTURE_CASES = {builder.__name__: builder for builder in CUSTOM_BUILDERS} | BUILDER_CASES | GROUPED_CASES


def poisson_hdp():
    with pm.Model(coords={"group": range(2), "component": range(4)}) as model:
        global_weights = models.stick_breaking("common", 1.0, 4)
        group_weights = models.dirichlet_weights("own", 2 * global_weights, dims=("group", "component"))
        w = models.blend(models.mixing_share("pi", 0.3), global_weights, group_weights)
        pm.Mixture("y", w[[0, 1, 0, 0, 1, 1]], pm.Poisson.dist(pm.Gamma("rate", 2, 0.5, shape=4)), observed=COUNTS)
    return model


def labelled_hdp():
    with pm.Model(coords={"group": range(4), "component": range(3)}) as model:
        w = models.dirichlet_weights("w", pm.Dirichlet("common", [1.0, 2, 3]), dims=("group", "component"))
        pm.NormalMixture("y", w[GROUP], pm.Normal("mu", [-1, 0, 2], 1), 1.0, observed=GROUPED_Y)
    return model


def nested_one_variance():
    data = models.prepare(GROUPED_Y, group=GROUP)
    with pm.Model(coords=data.coords | {"class": range(3)}) as model:
        w, v = pm.Dirichlet("w", np.ones(3)), models.stick_breaking("v", 0.5, 9, discount=0.2, dims=("class", "atom"))
        mu, sd = pm.Normal("mu", 0, 2, shape=27)[models.own_atoms(3, 9)], pt.sqrt(pm.InverseGamma("variance", 3, 2))
        models.observe_groups("y", w, pm.NormalMixture.dist(v, mu, sd), models.register_groups(data), GROUPED_Y)
    return model


# Other combinations of weights and components. Some compile additional samplers, so only `make calibrate` runs them.
def uneven_subjects():
    data = models.prepare(GROUPED_Y, group=GROUP)
    with pm.Model(coords=data.coords) as model:
        dist = pm.Normal.dist(pm.Normal("mu", 0, 2, shape=3), 1.0)
        models.observe_groups("y", pm.Dirichlet("w", [3, 1, 0.5]), dist, models.register_groups(data), GROUPED_Y)
    return model


EXTRA_CASES = {
    builder.__name__: builder for builder in (poisson_hdp, labelled_hdp, nested_one_variance, uneven_subjects)
}


def regression_by_hand():
    """A softmax gate with fixed prior scales, elementwise slopes, and one precision for all experts."""
    with pm.Model() as model:
        x = pm.Data("X", X[:, 0] - 2)[:, None]
        w = models.softmax_gate(pm.Normal("a", 0, 1, shape=3) + x * pm.Normal("slope", 0.3, 2, shape=3))
        mean = pm.Normal("mu", pm.Normal("centre", 1, 1), 2, shape=3) + x * pm.Normal("beta", 0, 0.5, shape=3)
        pm.NormalMixture("y", w, mean, tau=pm.Gamma("tau", 3, 2), observed=Y)
    return model


def sticks_by_hand():
    """Probit stick-breaking with intercept-only experts and a shared variance."""
    with pm.Model() as model:
        w = models.probit_sticks(pm.Normal("a", 0.5, 1, shape=4) + X[:, :1] * pm.Normal("slope", 0, 0.3, shape=4))
        variance = pm.InverseGamma("variance", 3, pm.Gamma("b", 2, 2))
        pm.NormalMixture("y", w, pm.Normal("mu", 1, 2, shape=5), pt.sqrt(variance), observed=Y)
    return model


def unequal_by_hand():
    """A softmax gate whose experts have different priors, and so are non-exchangeable."""
    with pm.Model() as model:
        x = pm.Data("X", X[:, 0] - 2)[:, None]
        w = models.softmax_gate(pm.Normal("a", 0, [1, 2, 0.5]) + x * pm.Normal("slope", 0, 1, shape=3))
        pm.NormalMixture("y", w, pm.Normal("mu", 1, [0.5, 1, 3]), 1.0, observed=Y)
    return model


def create_gated_case(builder, column_count=2, **options):
    return partial(builder, Y, X[:, :column_count], location=2.0, scale=1.0, **{"resolution": 0.0} | options)


GATED_CASES = {
    "probit_gp": create_gated_case(models.probit_sbp, truncation=5, resolution=0.3),
    "probit_linear": create_gated_case(models.probit_sbp, 1, gating="linear", alpha=2.0, truncation=4, transform="log"),
    "copula": create_gated_case(models.ddp, weights="copula", truncation=5),
    "constant": create_gated_case(models.ddp, truncation=5),
    "kernel": create_gated_case(models.kernel_sbp, truncation=5),
    "kernel_one_column": create_gated_case(models.kernel_sbp, 1, truncation=4, alpha=0.5),
    "softmax": create_gated_case(models.mixture_of_experts, experts=3),
    "tree": create_gated_case(models.mixture_of_experts, experts=5, gating="tree"),
    "gp_regression": create_gated_case(models.gp_regression),
    "logistic_gp": create_gated_case(models.logistic_gp_density, 1, points=5),
    "regression_by_hand": regression_by_hand,
    "sticks_by_hand": sticks_by_hand,
    "unequal_by_hand": unequal_by_hand,
}
