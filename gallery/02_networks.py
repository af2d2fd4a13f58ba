"""
2. Discrete and linear-Gaussian networks
========================================

A joint distribution of many variables has too many parameters to learn. How many does a graph save, and at what
price?
"""

from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from stickbreak import datasets, diagnostics, models, sampling

plt.style.use("stickbreak.posterior.plots")

# %%
# The data
# --------
# Each of 200 simulated patients is well, ill or in hospital on four days. Only yesterday's state matters, and in the
# same way each day.
rng, states = np.random.default_rng(2), np.array(["well", "ill", "hospital"])
steps = np.array([[0.8, 0.15, 0.05], [0.3, 0.5, 0.2], [0.1, 0.3, 0.6]])
codes = [rng.integers(3, size=200)]
for _ in range(3):
    codes.append(rng.multinomial(1, steps[codes[-1]]).argmax(axis=1))
table = pd.DataFrame({f"day{index}": pd.Categorical(states[item], states) for index, item in enumerate(codes, start=1)})
table.apply(pd.Series.value_counts).T.plot.bar(rot=0, ylabel="patients", title="Simulated states").legend(ncols=3)
plt.margins(y=0.2)

# %%
# Counting parameters
# -------------------
# A node with :math:`K` states needs :math:`K - 1` numbers for each setting of its parents. So :math:`M` nodes need
# :math:`M (K - 1)` with no links, :math:`K - 1 + (M - 1) K (K - 1)` in a chain, :math:`K^2 - 1` if the chain shares
# one table, and :math:`K^M - 1` with all links.
days = list(table)
chain = {day: [before] for before, day in pairwise(days)}
networks = {
    "no links": models.discrete_network(table, {}),
    "shared chain": models.discrete_network(table, chain, shared=True),
    "chain": models.discrete_network(table, chain),
    "all links": models.discrete_network(table, {day: days[:index] for index, day in enumerate(days)}),
}
print({name: models.free_parameters(item) for name, item in networks.items()})

# %%
# A logistic node is another way to save. With :math:`M` binary parents it has :math:`M + 1` parameters, where a table
# has :math:`2^M`. The three parents here add one each.
unwell, last = table != "well", {"day4": days[:3]}
print([models.free_parameters(models.discrete_network(unwell, last, logistic=item)) - 3 for item in ([], ["day4"])])

# %%
# The fit, its verdict, and a comparison
# --------------------------------------
# These models are not mixtures, so PyMC's NUTS samples them. A Dirichlet prior is conjugate, which gives a check: a
# table's posterior mean is its counts, plus one, over their total.
options = {"engine": "nuts", "chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
fits = {name: sampling.sample(networks[name], **options) for name in ("no links", "shared chain")}
print(diagnostics.convergence(fits["shared chain"]).summary())
counts = np.ones((3, 3))
np.add.at(counts, (np.ravel(codes[:-1]), np.ravel(codes[1:])), 1)
sampled = fits["shared chain"]["posterior"]["p_shared"].mean(["chain", "draw"]).values
print(f"Largest gap from the exact table: {np.abs(sampled - counts / counts.sum(axis=1, keepdims=True)).max():.4f}")
print(diagnostics.compare(fits))

# %%
# Linear-Gaussian networks
# ------------------------
# With numbers, each node is a regression on its parents, and the joint distribution is normal. Its moments follow in
# ancestral order.
#
# .. math::
#    x_i = b_i + \sum_j w_{ij} x_j + \sqrt{v_i} e_i, \qquad E x_i = b_i + \sum_j w_{ij} E x_j, \qquad C_{ik} =
#    \sum_j w_{ij} C_{jk} + [i = k] v_i
#
# There are two parameters for each node and one for each link. We suppose that a penguin's bill says nothing of its
# mass once its flipper is known.
penguins = datasets.load("penguins")[["bill_length_mm", "flipper_length_mm", "body_mass_g"]].dropna()
model = models.linear_gaussian_network(
    penguins, {"flipper_length_mm": "bill_length_mm", "body_mass_g": "flipper_length_mm"}
)
idata = sampling.sample(model, **options)
print(models.free_parameters(model), "parameters.", diagnostics.convergence(idata).summary())
implied = idata["posterior"]["covariance"].mean(["chain", "draw"]).to_pandas()
print("Implied covariances over the data's own:", (implied / penguins.cov()).round(2), sep="\n")

# %%
# The missing link is the entry for bill and mass, which the model gets from the other two. A node may also be a
# vector, with a matrix of weights and a covariance. The recursion is then the same, a block at a time. Here is a
# check by simulation.
W, first, noise = np.array([[1.0, 0.5], [0.0, -1.0]]), np.array([[1.0, 0.3], [0.3, 2.0]]), 0.5 * np.eye(2)
parent = rng.multivariate_normal([0, 0], first, 100_000)
child = parent @ W.T + rng.multivariate_normal([0, 0], noise, len(parent))
print("Recursion:", (W @ first @ W.T + noise).ravel(), "Simulation:", np.cov(child.T).ravel().round(2))

# %%
# What we learn
# -------------
# Links are not what costs most: unshared tables are. The shared chain has as many parameters as the model with no
# links, and predicts far better. A missing link is a claim about the data, which the implied covariance lets us
# check.
#
# Two things to try
# -----------------
#
# - Fit the other two discrete networks. Do 80 parameters overfit 200 patients?
# - Add the link from bill to mass, and compare the two Gaussian networks by WAIC.
