"""
12. Four ways to relate groups
==============================

Several groups each have a distribution. The HDP, the nested DP, and convex and autoregressive mixtures all tie them
together. What does each believe before it sees data?
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from stickbreak import datasets, diagnostics, models, sampling

plt.style.use("stickbreak.posterior.plots")

# %%
# The priors
# ----------
# Write :math:`G_j` for group :math:`j`'s distribution of atoms. To compare them on one set of atoms, we use the
# versions in which atoms are shared, so that a distribution is a vector of weights around common ones :math:`\beta`.
#
# .. math::
#    \text{HDP: } G_j \sim \mathrm{DP}(\alpha, G_0) \qquad \text{Nested: } G_j = G^*_h \text{ with probability }
#    w_h
#
# .. math::
#    \text{Convex: } P_j = \pi G_0 + (1 - \pi) G_j \qquad \text{AR: } P_t = (1 - \pi) P_{t-1} + \pi G_t
rng, size, groups = np.random.default_rng(12), 40, 5


def sticks(alpha):
    v = np.append(rng.beta(1, alpha, size - 1), 1)
    return v * np.cumprod(np.append(1, 1 - v[:-1]))


def hdp(alpha, common):
    return rng.dirichlet(alpha * common + 1e-9, groups)


def nested(alpha, common):
    return np.array([sticks(3) for _ in range(size)])[rng.choice(size, groups, p=sticks(alpha))]


def convex(pi, common):
    return pi * common + (1 - pi) * hdp(1, common)


def autoregressive(pi, common):
    return np.array([common := (1 - pi) * common + pi * local for local in hdp(1, common)])


# %%
# Draws, between their limits
# ---------------------------
# Each panel shows five groups, after a normal kernel has smoothed the atoms. The top row is near the limit at which
# all groups are alike, and the bottom row near that at which they differ most.
settings = {
    hdp: ("alpha", 300, 3, 0.1),
    nested: ("alpha", 0.0001, 1.5, 10),
    convex: ("pi", 0.95, 0.5, 0.05),
    autoregressive: ("pi", 0.05, 0.4, 0.95),
}
grid, common = np.linspace(-3.5, 3.5, 200), sticks(4)
kernels = stats.norm.pdf(grid, rng.normal(0, 1.3, (size, 1)), 0.3)
figure, axes = plt.subplots(3, 4, sharex=True, sharey=True, figsize=(9, 6.5))
for column, (prior, (name, *values)) in zip(axes.T, settings.items(), strict=True):
    for ax, value in zip(column, values, strict=True):
        for group, density in enumerate(prior(value, common) @ kernels, start=1):
            ax.fill_between(grid, group, group - density / 1.3, color="C0", alpha=0.6, lw=0)
        ax.set(title=f"{prior.__name__}, {name} = {value}", ylim=(5.2, -0.2), yticks=range(1, 6))
figure.supxlabel("y")
figure.supylabel("density, by group or period")

# %%
# Two exact facts
# ---------------
# Under the HDP a group's weight on a set has variance :math:`\beta (1 - \beta) / (1 + \alpha)`. Under the nested DP
# two groups are identical with probability :math:`1 / (1 + \alpha)`.
variance = np.var([hdp(3, common)[:, 0] for _ in range(4_000)])
same = np.mean([np.array_equal(*nested(1.5, common)[:2]) for _ in range(1_000)])
print(f"HDP: {variance:.4f}, exactly {common[0] * (1 - common[0]) / 4:.4f}. Nested: {same:.2f}, exactly {1 / 2.5:.2f}.")

# %%
# Can data tell them apart?
# -------------------------
# We simulate six groups from a nested DP, and fit three of the priors and one that relates nothing.
data = datasets.simulate_groups(6, rows=60, family="nested", random_seed=1).data
builders = models.hdp_mixture, models.nested_dp, models.convex_mixture, models.independent_dps
candidates = {builder.__name__: builder(data["y"], data["group"]) for builder in builders}
fits = {
    name: sampling.sample(candidate, random_seed=1, progressbar=False, until="predictions")
    for name, candidate in candidates.items()
}
print(diagnostics.convergence(fits["nested_dp"]).summary().splitlines()[0])
print(diagnostics.compare(fits))

# %%
# What we learn
# -------------
# The HDP shares components and varies their weights. The nested DP makes groups identical or unrelated. The convex
# mixture gives all a common part, and the AR mixture lets neighbours in time resemble each other. With six groups
# WAIC cannot tell the true prior from the others, so choose by the question that you want answered.
#
# Two things to try
# -----------------
#
# - Simulate with ``family="independent"``. What does sharing cost when it is wrong?
# - Draw the AR prior for 30 periods. How long does a bump last at each ``pi``?
