"""The parser recognizes conjugate structure in the graph, and sends unsupported models to NUTS with a reason."""

import dataclasses

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from stickbreak import datasets, models, sampling
from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.graph.queries import find_exponents, is_affine
from stickbreak.sampling import audit as audit_module
from stickbreak.sampling.audit import audit_model
from support.fitting import sample_short_chains
from support.model_cases import MIXTURE_CASES, ORDERED, Y

K = 4


def build_mixture(w=None, mu=None, sigma=None, extend=None, y=Y):
    """Build a conjugate mixture with unusual names. The arguments replace its parts, and `extend` adds to it."""
    with pm.Model() as model:
        parts = {"w": (w or (lambda: models.stick_breaking("π", 1.0, K)))()}
        parts["mu"] = (mu or (lambda: pm.Normal("where", 0, 3, shape=K)))()
        parts["sigma"] = (sigma or (lambda: pm.Gamma("how_tight", 2, 1, shape=K) ** -0.5))()
        parts["y"] = pm.NormalMixture("seen", **parts, observed=y)
        if extend:
            extend(parts)
    return model


CONJUGATE_EDITS = {
    "names": {},
    "pymc sticks": {"w": lambda: pm.StickBreakingWeights("p", pm.Gamma("a", 1, 1), K - 1)},
    "dirichlet": {"w": lambda: pm.Dirichlet("p", np.ones(K))},
    "scaled concentration": {"w": lambda: models.stick_breaking("p", 0.5 + 2 * pm.Exponential("a", 1), K)},
    "named variance": {"sigma": lambda: pm.Deterministic("sd", pt.sqrt(3 * pm.InverseGamma("v", 2, 1, shape=K)))},
    "one variance": {"sigma": lambda: 1 / pt.sqrt(pm.Exponential("tau", 2))},
    "initial value": {"mu": lambda: pm.Normal("m", 0, 3, shape=K, initval=np.arange(K))},
    "known means": {"mu": lambda: np.arange(K)},
    "no transform": {"sigma": lambda: pm.InverseGamma("v", 2, 1, shape=K, default_transform=None) ** 0.5},
    "deterministic of the data": {"extend": lambda parts: pm.Deterministic("gap", parts["y"] - parts["mu"][0])},
    "indexed effects": {"mu": lambda: pm.Normal("m", shape=K) - pm.Normal("e", shape=2)[[0, 1, 0, 1, 1, 0]][:, None]},
}


@pytest.mark.parametrize("edit", CONJUGATE_EDITS)
def test_handwritten_mixtures_use_the_compiled_sampler(edit):
    model = build_mixture(**CONJUGATE_EDITS[edit])
    plan = sampling.plan(model)
    assert plan.engine == "gibbs", plan.reason
    assert "split-merge" in plan.moves or edit == "known means"
    assert set(plan.updates) == {rv.name for rv in model.free_RVs}
    assert set(sample_short_chains(model).posterior.data_vars) == {rv.name for rv in model.unobserved_RVs} | {
        "n_clusters"
    }


def create_renormalized_sticks():
    v = pm.Beta("v", 1, 1, shape=K)
    return (w := v * pt.concatenate([[1], pt.cumprod(1 - v)[:-1]])) / w.sum()


def create_parts_with_shared_hyperparameter():
    a = pm.Gamma("twice", 1, 1)
    return {"w": lambda: models.stick_breaking("w", a, K), "sigma": lambda: pm.InverseGamma("v", 2, a, shape=K) ** 0.5}


INTERVAL = pm.distributions.transforms.Interval(0.5, 2.0)
NONCONJUGATE_EDITS = {
    "half_normal": {"sigma": lambda: pm.HalfNormal("half_normal", shape=K)},
    "gamma_on_sd": {"sigma": lambda: pm.Gamma("gamma_on_sd", 2, 1, shape=K)},
    "padded": {"sigma": lambda: pt.sqrt(0.1 + pm.InverseGamma("padded", 2, 1, shape=K))},
    "heavy": {"mu": lambda: pm.StudentT("heavy", 3, shape=K)},
    "centre": {"mu": lambda: pm.Normal("mu", pm.Normal("centre"), shape=K)},
    "squared": {"mu": lambda: pm.Normal("squared", shape=K) ** 2},
    "flipped": {"mu": lambda: pm.Normal("flipped", shape=K)[::-1]},
    "bounded": {"mu": lambda: pm.Normal("bounded", shape=K, transform=INTERVAL)},
    "cut": {"mu": lambda: pm.TruncatedNormal("cut", 0, 1, lower=0, shape=K)},
    "rising": {"sigma": lambda: pm.InverseGamma("rising", 2, 1, shape=K, transform=ORDERED) ** 0.5},
    "boxed": {
        "sigma": lambda: pm.Truncated("boxed", pm.InverseGamma.dist(2, 1), 0.1, default_transform=INTERVAL) ** 0.5
    },
    "capped": {"sigma": lambda: pm.Truncated("capped", pm.InverseGamma.dist(2, 1), upper=3, shape=K) ** 0.5},
    "v": {"w": create_renormalized_sticks},
    "penalty": {"extend": lambda parts: pm.Potential("penalty", -parts["mu"].sum())},
    "second": {"extend": lambda parts: pm.Normal("second", parts["mu"][0], observed=1.0)},
    "child": {"extend": lambda parts: pm.Normal("child", parts["mu"][0])},
}


@pytest.mark.parametrize("variable_name", NONCONJUGATE_EDITS)
def test_nonconjugate_variables_get_generic_updates(variable_name):
    plan = sampling.plan(build_mixture(**NONCONJUGATE_EDITS[variable_name]))
    assert plan.engine == "gibbs", plan.reason
    assert plan.updates[variable_name if variable_name in plan.updates else "where"].startswith("general")


UNSUPPORTED_EDITS = {
    "switch": {"mu": lambda: pm.Normal("m", shape=K) * pm.Bernoulli("switch", 0.5, shape=K)},
    "angle": {"extend": lambda parts: pm.Potential("angle", pt.arctan(parts["mu"]).sum())},
    "sorted": {"extend": lambda parts: pm.Normal("sorted", pt.sort(parts["mu"])[0], observed=1.0)},
    "never": {"extend": lambda parts: pm.Potential("never", pt.where(parts["mu"][0] > 50, 0, -np.inf))},
}


@pytest.mark.parametrize("variable_name", UNSUPPORTED_EDITS)
def test_unsupported_models_go_to_nuts_with_the_variable_named(variable_name):
    model = build_mixture(**UNSUPPORTED_EDITS[variable_name])
    assert sampling.plan(model).engine == "nuts"
    with pytest.raises(ValueError, match=f"engine='gibbs' cannot.*'{variable_name}'"):
        sampling.sample(model, engine="gibbs")


def test_any_prior_on_a_concentration_keeps_the_blocks_of_any_family():
    with pm.Model() as model:
        w = models.stick_breaking("w", pm.Uniform("alpha", 0.3, 10), K)
        covariance = models.InverseWishart("covariance", 4, [1.0, 1.0], shape=(K, 2, 2))
        mu = pm.MvNormal("mu", np.zeros(2), cov=covariance)
        pm.Mixture("y", w, pm.MvNormal.dist(mu, cov=covariance), observed=np.column_stack([Y, Y**2]))
    alpha = sample_short_chains(model, engine="gibbs").posterior["alpha"]
    assert 0.3 < alpha.min() < alpha.max() < 10


OTHER_LIKELIHOODS = {
    "scalar": lambda: pm.Normal("y", pm.Normal("m"), observed=1.0),
    "scaled": lambda: pm.Normal("y", pm.Normal("m"), observed=Y, total_size=60),
    "censored": lambda: pm.Censored("y", pm.Normal.dist(pm.Normal("m")), lower=0, upper=9, observed=Y),
    "labels kept": lambda: pm.Normal("y", pm.Normal("m", shape=2)[pm.Bernoulli("z", 0.5, shape=6)], observed=Y),
    "listed": lambda: pm.Mixture("y", [0.5, 0.5], [pm.Normal.dist(pm.Normal("m")), pm.Normal.dist()], observed=Y),
    "weights by row": lambda: pm.NormalMixture("y", pm.Dirichlet("w", np.ones((6, 2))), [0, 1], observed=Y),
    "negative sd": lambda: pm.Normal("y", pm.Normal("m"), -1.0, observed=Y),
}


@pytest.mark.parametrize("kind", OTHER_LIKELIHOODS)
def test_other_likelihoods_go_to_nuts(kind):
    with pm.Model() as model:
        OTHER_LIKELIHOODS[kind]()
    plan = sampling.plan(model)
    assert plan.engine == "nuts"
    assert ("'z'" if kind == "labels kept" else "'y'") in plan.reason


def test_a_hyperparameter_with_two_kinds_of_child_is_not_conjugate():
    with pm.Model() as model:
        parts = create_parts_with_shared_hyperparameter()
        pm.NormalMixture("y", parts["w"](), np.zeros(K), parts["sigma"](), observed=Y)
    assert sampling.plan(model).updates["twice"].startswith("general")


def test_moves_that_need_identical_atoms_are_switched_off():
    assert sampling.plan(MIXTURE_CASES["ordered_means"]()).moves == ()
    assert sampling.plan(MIXTURE_CASES["different_priors"]()).moves == ("label swaps",)


def test_the_audit_catches_a_misparsed_prior():
    """The parser inspects one entry of the factor, and infers that the two covariances are proportional."""
    with pm.Model() as model:
        covariance = models.InverseWishart("covariance", 4, [1.0, 1.0], shape=(K, 2, 2))
        mu = pm.MvNormal("mu", np.zeros(2), cov=covariance * np.array([[1, 0.2], [0.2, 3]]))
        w = models.stick_breaking("w", 1.0, K)
        pm.Mixture("y", w, pm.MvNormal.dist(mu, cov=covariance), observed=np.column_stack([Y, Y**2]))
    plan = sampling.plan(model)
    assert plan.engine == "nuts"
    assert "the audit found that the log density of 'mu'" in plan.reason


@pytest.mark.parametrize(("field", "variable_name"), [("design", "'y'"), ("sd", "'level'|'beta'")])
def test_the_audit_catches_a_small_error(wages, field, variable_name):
    spec = sampling.plan(models.dp_regression(wages["wage"], wages["education"])).spec
    coefficients = spec.atoms.coefficients
    wrong = dataclasses.replace(coefficients, **{field: getattr(coefficients, field) * 1.05})
    with pytest.raises(UnsupportedModelError, match=variable_name):
        audit_model(dataclasses.replace(spec, atoms=dataclasses.replace(spec.atoms, coefficients=wrong)))


@pytest.mark.parametrize("builder", [models.dp_mixture, models.dp_regression, models.linear_regression])
def test_the_audit_of_large_data_subsamples_rows(monkeypatch, builder):
    data, sizes, matches = (
        datasets.simulate_regression(5_000, random_seed=0).data,
        [],
        audit_module._matches_up_to_constant,
    )
    monkeypatch.setattr(
        audit_module,
        "_matches_up_to_constant",
        lambda actual, *rest: sizes.append(actual.shape[-1]) or matches(actual, *rest),
    )
    arguments = [data[["y", "x0"]]] if builder is models.dp_mixture else [data["y"], data["x0"]]
    assert sampling.plan(builder(*arguments)).engine == "gibbs"
    assert 10 < max(sizes) <= 300


def test_a_hyperparameter_equal_to_the_row_count_is_not_subsampled():
    y = np.random.default_rng(0).normal(size=400)
    assert sampling.plan(build_mixture(sigma=lambda: np.int64(400), y=y)).engine == "gibbs"


def test_algebra_of_expressions():
    a, b = pt.vector("a"), pt.vector("b")
    assert find_exponents(3 * pt.sqrt(a) / b**2, {a, b}) == {a: 0.5, b: -2.0}
    assert find_exponents(a + 1, {a}) is None
    assert find_exponents(2.0**a, {a}) is None
    assert is_affine((np.eye(2) @ a - b / 2).sum() + 1, {a, b})
    assert not any(is_affine(expression, {a, b}) for expression in (a * b, 1 / a, abs(a), a @ a))
    assert evaluate_expressions([pt.reciprocal(pt.as_tensor(4))])[0] == 0.25


def test_the_plan_prints_each_update(velocity):
    text = str(sampling.plan(models.dp_mixture(velocity)))
    assert all(word in text for word in ("gibbs", "alpha", "w_sticks", "inverse gamma", "split-merge"))
