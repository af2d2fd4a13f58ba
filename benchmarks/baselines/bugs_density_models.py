"""Density regressions on one predictor in the BUGS language, with the builders' priors and variable names."""

import re

import numpy as np

from baselines.bugs_group_models import generate_stick_code
from stickbreak.compiler.likelihood.parser import parse_likelihood
from stickbreak.models.blocks.random_functions import DEFAULT_DECAY

EXPERTS_CODE = """
b ~ dgamma(0.5, 2.5 / scale^2)
beta_amplitude ~ dlnorm(log(bulk_spread), 1)
beta_relevance ~ dlnorm(0, 1)
for (j in 1:2) { trend[j] ~ dnorm(0, 1 / bulk_spread^2) }
for (k in 1:K) {
  beta[k, 1] ~ dnorm(trend[1], 1 / beta_amplitude^2)
  beta[k, 2] ~ dnorm(trend[2], 1 / (beta_amplitude * beta_relevance)^2)
  precision[k] ~ dgamma(1, b)
  variance[k] <- 1 / precision[k]
}
for (i in 1:n) {
  z[i] ~ dcat(WEIGHTS)
  response[i] ~ dnorm(location + beta[z[i], 1] + beta[z[i], 2] * x[i], precision[z[i]])
}
"""
GATED_STICKS_CODE = """
for (i in 1:n) {
  remaining[i, 1] <- 1
  for (k in 1:(K - 1)) {
    v[i, k] <- FRACTION
    w[i, k] <- remaining[i, k] * v[i, k]
    remaining[i, k + 1] <- remaining[i, k] * (1 - v[i, k])
  }
  w[i, K] <- remaining[i, K]
}
"""
FUNCTIONS_CODE = """
NAME_amplitude ~ dlnorm(log(SIZE), PRECISION)
NAME_relevance ~ dlnorm(0, PRECISION)
scales[1] <- NAME_amplitude
for (j in 2:M) { scales[j] <- NAME_amplitude * NAME_relevance * exp(-decay * (j - 2)) }
for (k in 1:COUNT) {
  for (j in 1:M) {
    NAME[k, j] ~ dnorm(0, 1)
    scaled[k, j] <- NAME[k, j] * scales[j]
  }
  for (i in 1:n) { score[i, k] <- inprod(features[i, 1:M], scaled[k, 1:M]) }
}
"""
KERNEL_GATES_CODE = """
alpha ~ dgamma(1, 1)
relevance ~ dlnorm(0, 1 / 1.5^2)
for (k in 1:(K - 1)) {
  height[k] ~ dbeta(1, alpha)
  centre[k] ~ dnorm(0.5, 1 / 0.3^2)
  width[k] ~ dlnorm(log(0.2), 1 / 1.25^2)
}
"""
SOFTMAX_CODE = """
for (i in 1:n) {
  for (k in 1:K) {
    unnormalized[i, k] <- exp(score[i, k] - row_max[i])
    w[i, k] <- unnormalized[i, k] / total[i]
  }
  row_max[i] <- max(score[i, 1:K])
  total[i] <- sum(unnormalized[i, 1:K])
}
"""


def substitute_placeholders(template, **replacements):
    return re.sub("|".join(replacements), lambda match: str(replacements[match[0]]), template)


def generate_code(builder, is_nimble):
    """Return the BUGS model body for `builder`, for NIMBLE if `is_nimble` or else for JAGS."""
    if builder == "ddp":
        return (
            "alpha ~ dgamma(1, 1)\n"
            + generate_stick_code("w", "alpha", "K", is_nimble)
            + substitute_placeholders(EXPERTS_CODE, WEIGHTS="w[1:K]")
        )
    if builder == "mixture_of_experts":
        gates = substitute_placeholders(FUNCTIONS_CODE, NAME="gamma", SIZE=2, PRECISION=1, COUNT="K") + SOFTMAX_CODE
    elif builder == "kernel_sbp":
        gates = KERNEL_GATES_CODE.replace(
            "dbeta(1, alpha)", "dbeta(1, alpha)" + " T(, 0.999999999999)" * (not is_nimble)
        )
        gates += substitute_placeholders(
            GATED_STICKS_CODE, FRACTION="height[k] * exp(-(unit[i] - centre[k])^2 / (2 * width[k]^2))"
        )
    else:
        gates = "m ~ dnorm(0, 1 / 0.4^2)\nfor (k in 1:(K - 1)) { a[k] ~ dnorm(m, 1) }"
        gates += substitute_placeholders(
            FUNCTIONS_CODE, NAME="f", SIZE=1, PRECISION=1 if "linear" in builder else 4, COUNT="(K - 1)"
        )
        gates += substitute_placeholders(GATED_STICKS_CODE, FRACTION="phi(a[k] + score[i, k])")
    return gates + substitute_placeholders(EXPERTS_CODE, WEIGHTS="w[i, 1:K]")


def extract_data(model, code):
    """Return the data and dimension sizes of `model` that the BUGS `code` references."""
    values, (features, design) = (
        {variable.name: variable.get_value() for variable in model.data_vars},
        parse_likelihood(model).observed_designs,
    )
    values["unit"] = features[min(1, len(features) - 1)]
    features = features[int("a" in model.named_vars) :]
    values |= {"n": design.shape[1], "K": len(model.coords["component"]), "x": design[-1], "decay": DEFAULT_DECAY}
    values |= {"features": features.T, "M": len(features)}
    return {name: np.asarray(value) for name, value in values.items() if name in re.findall(r"\w+", code)}


def sample_initial_values(model, code, rng):
    """Return initial values that shorten warm-up: diffuse gates, and one cluster per quartile of the predictor."""
    values = extract_data(model, code)
    x, y, component_count, feature_count = values["x"], values["response"], int(values["K"]), int(values.get("M", 0))
    labels = rng.permutation(4)[np.searchsorted(np.quantile(x, [0.25, 0.5, 0.75]), x)] + 1
    initial = {
        "z": labels,
        "b": np.var(y) / 10,
        "precision": np.full(component_count, 2 / np.var(y)),
        "trend": np.zeros(2),
    }
    initial |= {
        "beta": np.zeros((component_count, 2)),
        "beta_amplitude": np.std(y),
        "m": 0.0,
        "a": np.zeros(component_count - 1),
    }
    initial |= {
        "f": rng.normal(0, 0.2, (component_count - 1, feature_count)),
        "gamma": rng.normal(0, 0.2, (component_count, feature_count)),
    }
    initial |= {f"{name}_{suffix}": 1.0 for name in ("f", "gamma") for suffix in ("amplitude", "relevance")}
    initial |= {
        "height": np.full(component_count - 1, 0.4),
        "centre": rng.normal(size=component_count - 1),
        "width": np.full(component_count - 1, 2.0),
    }
    initial |= {"alpha": 1.0, "relevance": 1.0, "beta_relevance": 1.0, "w_sticks": np.full(component_count - 1, 0.3)}
    stochastic_names = set(re.findall(r"(\w+)(?:\[[^~\n]*?\])? ~", code))
    return {name: np.asarray(value) for name, value in initial.items() if name in stochastic_names}
