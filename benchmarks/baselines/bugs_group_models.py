"""The subject and group models in the BUGS language, with the builders' priors and variable names.

Each samples the allocations that the builder marginalizes, and is otherwise the same model. NIMBLE uses its conjugate
``stick_breaking``, which JAGS lacks.
"""

import re

import numpy as np

from stickbreak.models.blocks import base_measures

NOISE_CODE = """
b ~ dgamma(0.5, 2.5 / scale^2)
precision ~ dgamma(2, b)
variance <- 1 / precision
level ~ dnorm(location, 1 / (10 * spread)^2)
"""
ATOMS_CODE = """
b ~ dgamma(0.5, 2.5 / scale^2)
for (k in 1:A) {
  precision[k] ~ dgamma(2, b)
  variance[k] <- 1 / precision[k]
  prior_index[k] ~ dcat(kappa_probabilities[1:3])
  kappa[k] <- kappas[prior_index[k]]
  mu[k] ~ dnorm(location, kappa[k] * precision[k])
}
"""
# A Dirichlet distribution with these concentrations underflows, so its gamma variables are stored as logarithms.
DIRICHLET_CODE = """
alpha ~ dgamma(1, 1)
for (j in 1:J) {
  for (k in 1:K) {
    boosted_gamma[j, k] ~ dgamma(alpha * common[k] + 1, 1)
    exp_draw[j, k] ~ dexp(1)
    NAME_log_masses[j, k] <- log(boosted_gamma[j, k]) - exp_draw[j, k] / (alpha * common[k])
    unnormalized[j, k] <- exp(NAME_log_masses[j, k] - row_max[j]) + 1.0E-300
    own[j, k] <- unnormalized[j, k] / total[j]
  }
  row_max[j] <- max(NAME_log_masses[j, 1:K])
  total[j] <- sum(unnormalized[j, 1:K])
}
"""
LIKELIHOOD_CODE = """
for (i in 1:n) {
  z[i] ~ dcat(TABLE[group_index[i], 1:K])
  response[i] ~ dnorm(mu[z[i]], precision[z[i]])
}
"""
CONVEX_COMBINATION_CODE = "pi ~ dbeta(1, 1)\nfor (k in 1:K) {\n%s\n}"


def generate_stick_code(name, alpha, size, is_nimble, prefix=""):
    fractions = f"for (k in 1:({size} - 1)) {{ {name}_sticks[{prefix}k] ~ BETA }}\n"
    if is_nimble:
        weights = f"{name}[{prefix}1:{size}] <- stick_breaking({name}_sticks[{prefix}1:({size} - 1)])"
        return fractions.replace("BETA", f"dbeta(1, {alpha})") + weights + "\n"
    # JAGS fails if a stick-breaking variable rounds to one.
    return fractions.replace("BETA", f"dbeta(1, {alpha}) T(, 0.999999999999)") + (
        f"{name}_remaining[{prefix}1] <- 1\n"
        f"for (k in 1:({size} - 1)) {{\n"
        f"  {name}[{prefix}k] <- {name}_remaining[{prefix}k] * {name}_sticks[{prefix}k]\n"
        f"  {name}_remaining[{prefix}k + 1] <- {name}_remaining[{prefix}k] * (1 - {name}_sticks[{prefix}k])\n}}\n"
        f"{name}[{prefix}{size}] <- {name}_remaining[{prefix}{size}]\n"
    )


def generate_code(builder, is_nimble):
    """Return the BUGS model body for `builder`, for NIMBLE if `is_nimble` or else for JAGS."""
    class_code = (
        "alpha ~ dgamma(1, 1)\n"
        + generate_stick_code("w", "alpha", "K", is_nimble)
        + "for (j in 1:J) { z[j] ~ dcat(w[1:K]) }\n"
    )
    global_code = ATOMS_CODE + "gamma ~ dgamma(1, 1)\n" + generate_stick_code("common", "gamma", "K", is_nimble)
    convex_template = (
        global_code
        + DIRICHLET_CODE.replace("NAME", "own")
        + LIKELIHOOD_CODE.replace("TABLE", "blend")
        + CONVEX_COMBINATION_CODE
    )
    return {
        "dp_anova": class_code
        + NOISE_CODE
        + """for (k in 1:K) {
  prior_index[k] ~ dcat(width_probabilities[1:4])
  width[k] <- widths[prior_index[k]]
  mu[k] ~ dnorm(0, 1 / (2 * scale * width[k])^2)
}
for (i in 1:n) { response[i] ~ dnorm(level + mu[z[group_index[i]]], precision) }""",
        "dp_fda": class_code
        + NOISE_CODE
        + """deviation_b ~ dgamma(0.5, 2.5 / scale^2)
for (h in 1:(P - 1)) { curve[h] ~ dnorm(0, 1 / (3 * spread)^2) }
for (h in 1:P) {
  theta_precision[h] ~ dgamma(2, 1)
  theta_variance[h] <- 1 / theta_precision[h]
  deviation_precision[h] ~ dgamma(1, deviation_b)
  deviation_variance[h] <- 1 / deviation_precision[h]
  for (k in 1:K) { theta[k, h] ~ dnorm(0, theta_precision[h]) }
  for (j in 1:J) {
    u[j, h] ~ dnorm(0, deviation_precision[h])
    own[j, h] <- theta[z[j], h]
  }
}
for (i in 1:n) {
  shared[i] <- level + inprod(smooth[i, 2:P], curve[1:(P - 1)])
  cluster[i] <- scale * inprod(basis[i, 1:P], own[group_index[i], 1:P])
  response[i] ~ dnorm(shared[i] + cluster[i] + inprod(smooth[i, 1:P], u[group_index[i], 1:P]), precision)
}""",
        "hdp_mixture": global_code + DIRICHLET_CODE.replace("NAME", "w") + LIKELIHOOD_CODE.replace("TABLE", "own"),
        "convex_mixture": convex_template % "for (j in 1:J) { blend[j, k] <- pi * common[k] + (1 - pi) * own[j, k] }",
        "ar_mixture": convex_template
        % """blend[1, k] <- (1 - pi) * common[k] + pi * own[1, k]
for (j in 2:J) { blend[j, k] <- (1 - pi) * blend[j - 1, k] + pi * own[j, k] }""",
        "nested_dp": class_code
        + ATOMS_CODE
        + f"gamma ~ dgamma(1, 1)\nfor (h in 1:K) {{\n{generate_stick_code('v', 'gamma', 'L', is_nimble, 'h, ')}}}\n"
        + """for (i in 1:n) {
  inner_label[i] ~ dcat(v[z[group_index[i]], 1:L])
  response[i] ~ dnorm(mu[(z[group_index[i]] - 1) * L + inner_label[i]],
                      precision[(z[group_index[i]] - 1) * L + inner_label[i]])
}""",
    }[builder]


def extract_data(model, code):
    """Return the data and dimension sizes of `model` that the BUGS `code` references."""
    values = {variable.name: variable.get_value() for variable in model.data_vars}
    values |= {"n": len(values["response"]), "J": len(values["group_size"]), "group_index": values["group_index"] + 1}
    values |= {
        "A": len(model.coords["component"]),
        "K": len(model.coords.get("distribution", model.coords["component"])),
    }
    if "basis" in values:
        values |= {"smooth": values["basis"] @ values["shapes"], "P": len(values["shapes"])}
    if "atoms" in values:
        values["L"] = values["atoms"].shape[1]
    values |= {"kappas": base_measures.KAPPAS, "kappa_probabilities": base_measures.KAPPA_PROBABILITIES}
    values |= {"widths": base_measures.WIDTHS, "width_probabilities": base_measures.WIDTH_PROBABILITIES}
    identifiers = set(re.findall(r"\w+", code))
    return {name: np.asarray(value) for name, value in values.items() if name in identifiers}


def sample_initial_values(model, code, rng):
    """Return initial values that shorten warm-up: parameters near the data, and the units in three clusters."""
    values = extract_data(model, code)
    y, atom_count = values["response"], int(values.get("A", values["K"]))
    unit_count = int(values["n"] if "z[i]" in code else values["J"])
    initial = {
        "z": rng.integers(1, 4, unit_count),
        "alpha": 1.0,
        "b": values["scale"] ** 2 / 4,
        "gamma": 1.0,
        "pi": 0.5,
    }
    initial |= {f"{name}_sticks": np.full(int(values["K"]) - 1, 0.3) for name in ("w", "common")}
    initial |= {"level": np.mean(y), "precision": 1 / np.var(y), "mu": rng.normal(0, np.std(y), atom_count)}
    initial |= {"prior_index": np.ones(atom_count), "deviation_b": np.var(y) / 10}
    if "A" in values:
        initial |= {
            "precision": np.full(atom_count, 2 / np.var(y)),
            "mu": rng.choice(y, atom_count),
            "inner_label": rng.integers(1, 3, len(y)),
        }
        initial |= {name: np.ones((int(values["J"]), int(values["K"]))) for name in ("boosted_gamma", "exp_draw")}
        initial["exp_draw"] = initial["exp_draw"] * 0.3 * 0.7 ** np.arange(int(values["K"]))
    if "L" in values:
        initial["v_sticks"] = np.full((int(values["K"]), int(values["L"]) - 1), 0.3)
    if "P" in values:
        ones = np.ones(int(values["P"]))
        initial |= {"theta_precision": ones, "deviation_precision": ones / np.var(y), "curve": 0 * ones[1:]}
        initial |= {"theta": np.zeros((atom_count, len(ones))), "u": np.zeros((int(values["J"]), len(ones)))}
    stochastic_names = set(re.findall(r"(\w+)(?:\[[^~\n]*?\])? ~", code))
    return {name: np.asarray(value) for name, value in initial.items() if name in stochastic_names}
