"""
5. The Dirichlet process
========================

What is a prior on a whole distribution? We start from a histogram, let its bins shrink, and meet the same object in
three disguises.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from stickbreak import datasets, diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")

# %%
# A Bayesian histogram
# --------------------
# Give the bins' probabilities a Dirichlet prior whose masses are :math:`\alpha` times a guess :math:`P_0`. The
# posterior adds the counts. A Dirichlet process is the prior under which this holds for *every* choice of bins. So
# its posterior mean blends the guess with the data.
#
# .. math::
#    (P(B_1), \ldots, P(B_K)) \sim \mathrm{Dirichlet}(\alpha P_0(B_1), \ldots, \alpha P_0(B_K)), \qquad E[P(B) \mid
#    y] = \frac{\alpha P_0(B) + n_B}{\alpha + n}
rng, y = np.random.default_rng(5), datasets.load("galaxies")["velocity"] / 1_000
edges, guess = np.arange(5.0, 41), stats.norm(21, 7)
counts, base = np.histogram(y, edges)[0], np.diff(guess.cdf(edges)) / np.ptp(guess.cdf(edges))
_, axes = plt.subplots(1, 2, sharey=True)
for ax, alpha in zip(axes, (2, 200), strict=True):
    draws = rng.dirichlet(alpha * base + counts, 2_000)
    ax.stairs(counts / len(y), edges, fill=True, color="lightgrey", label="data")
    ax.stairs((alpha * base + counts) / (alpha + len(y)), edges, color="C0", label="posterior mean")
    ax.vlines(edges[1:] - 0.5, *np.quantile(draws, [0.05, 0.95], axis=0), lw=1, label="90% interval")
    ax.plot(edges[1:] - 0.5, base, "--", color="C1", label="guess")
    ax.set(xlabel="velocity (1,000 km/s)", title=f"alpha = {alpha}")
axes[0].set_ylabel("probability of the bin")
axes[1].legend()


# %%
# Stick-breaking
# --------------
# A draw is discrete. Its atoms come from :math:`P_0`, and each takes a random fraction of the stick that is left.
#
# .. math::
#    P = \sum_k w_k \delta_{\theta_k}, \qquad w_k = v_k \prod_{l<k} (1 - v_l), \qquad v_k \sim \mathrm{Beta}(1,
#    \alpha)
def sticks(alpha, size):
    v = rng.beta(1, alpha, size)
    return v * np.cumprod(np.append(1, 1 - v[:-1]))


_, axes = plt.subplots(1, 3, sharex=True, figsize=(7, 2.6))
for ax, alpha in zip(axes, (1, 10, 100), strict=True):
    ax.vlines(guess.rvs(1_000, random_state=rng), 0, sticks(alpha, 1_000))
    ax.set(xlabel="velocity (1,000 km/s)", title=f"alpha = {alpha}", ylim=(0, None))
axes[0].set_ylabel("weight")


# %%
# The Pólya urn and the Chinese restaurant
# ----------------------------------------
# Integrate :math:`P` out, and value :math:`i + 1` is new with probability :math:`\alpha / (\alpha + i)`, or else
# copies an earlier one. That is Pólya's urn. Think of ties as diners at one table, and it is the restaurant. Both
# views must give the same number of distinct values, and so must the library's prior.
def restaurant(alpha, n):
    tables = []
    for i in range(n):
        tables.append(i if rng.random() < alpha / (alpha + i) else tables[rng.integers(i)])
    return tables


by_restaurant = [len(set(restaurant(2, len(y)))) for _ in range(2_000)]
by_sticks = [np.count_nonzero(rng.multinomial(len(y), sticks(2, 100))) for _ in range(2_000)]
by_library = posterior.prior_clusters(models.dp_mixture(y, alpha=2), draws=500).attrs["mean"]
print(f"Distinct values: urn {np.mean(by_restaurant):.1f}, sticks {np.mean(by_sticks):.1f}, library {by_library:.1f}")
print(f"Exactly, the sum of alpha / (alpha + i): {models.expected_clusters(len(y), 2):.1f}")

# %%
# Truncation
# ----------
# A computer keeps :math:`K` weights and gives the last all that is left, on average :math:`(\alpha / (1 + \alpha))^{K
# - 1}`. The verdict fails a fit that expects more than 0.1 rows there.
sizes, (_, ax) = np.arange(2, 61), plt.subplots()
for alpha, style in ((1, "-"), (2, "--"), (5, ":")):
    ax.semilogy(sizes, len(y) * (alpha / (1 + alpha)) ** (sizes - 1), style, label=f"alpha = {alpha}")
ax.axhline(0.1, color="grey", lw=1)
ax.set(xlabel="truncation", ylabel="rows expected on the last stick", ylim=(1e-4, 100))
ax.legend()
for size in (5, None):
    idata = sampling.sample(
        models.dp_mixture(y, alpha=2, truncation=size), extend=False, random_seed=1, progressbar=False
    )
    print(f"truncation={size}:", diagnostics.convergence(idata).summary().splitlines()[0])

# %%
# What we learn
# -------------
# :math:`\alpha` is both the weight of the guess, counted in observations, and the rate at which new values appear.
# Since draws are discrete, a DP is a poor model of a continuous variable and a good one of its clusters. The next
# lesson puts a kernel on each atom.
#
# Two things to try
# -----------------
#
# - Halve the bins' width. Does the posterior mean get any smoother?
# - Plot ``models.expected_clusters(n, 2)`` against ``log(n)``, with and without ``discount=0.5``.
