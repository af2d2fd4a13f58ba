"""
6. Density estimation and clustering
====================================

How many kinds of eruption does Old Faithful have? We write the restaurant's Gibbs sampler twice, and set it beside
the library and its rivals.
"""

from itertools import cycle

import arviz
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import stats
from sklearn.mixture import BayesianGaussianMixture

from stickbreak import datasets, diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 2

# %%
# The data and the model
# ----------------------
#
# .. math::
#    y_i \sim N(\mu_{z_i}, \Sigma_{z_i}), \qquad z \sim \mathrm{CRP}(1), \qquad \Sigma_k \sim \mathrm{IW}(5, 0.4
#    I), \qquad \mu_k \sim N(0, \Sigma_k / 0.1)
#
# The columns are standardised, and we take every fourth eruption so that plain Python is quick enough.
faithful = datasets.load("faithful")
ax = faithful.plot.scatter("duration", "waiting", s=8, xlabel="eruption (minutes)", ylabel="wait (minutes)")
rng, y = np.random.default_rng(6), stats.zscore(faithful.to_numpy())[::4]


def update(rows):
    """Give the normal-inverse-Wishart posterior of a cluster: its mean, the mean's weight, degrees and scale."""
    weight = 0.1 + len(rows)
    mean = rows.sum(axis=0) / weight
    return mean, weight, 5 + len(rows), 0.4 * np.eye(2) + rows.T @ rows - weight * np.outer(mean, mean)


def predictive(point, rows):
    """Give the density of one more row, with the parameters integrated out: a Student's t in two dimensions."""
    mean, weight, degrees, scale = update(rows)
    scale, deviation = scale * (weight + 1) / weight, point - mean
    return (
        (degrees - 1)
        / (2 * np.pi * np.sqrt(np.linalg.det(scale)))
        * (1 + deviation @ np.linalg.solve(scale, deviation)) ** (-(degrees + 1) / 2)
    )


def draw(rows):
    mean, weight, degrees, scale = update(rows)
    covariance = stats.invwishart.rvs(degrees, scale, random_state=rng)
    return stats.multivariate_normal(rng.multivariate_normal(mean, covariance / weight), covariance)


# %%
# The restaurant's Gibbs sampler, explicit and collapsed
# ------------------------------------------------------
# Take a row out. It joins table :math:`k` in proportion to :math:`n_k` times its density there, or a new table in
# proportion to :math:`\alpha` times its prior predictive density. The *explicit* sampler keeps each table's mean and
# covariance, and redraws them after each pass. The *collapsed* one integrates them out.
def restaurant(collapsed, sweeps=1_000):
    z, atoms, counts = np.zeros(len(y), int), {}, []
    for _ in range(sweeps):
        if not collapsed:
            atoms = {k: draw(y[z == k]).pdf(y) for k in set(z)}
        for i, point in enumerate(y):
            z[i] = -1
            tables, sizes = np.unique(z[z >= 0], return_counts=True)
            fits = [predictive(point, y[z == k]) if collapsed else atoms[k][i] for k in tables]
            probabilities = np.append(sizes * fits, predictive(point, y[:0]))
            z[i] = rng.choice([*tables, tables[-1] + 1], p=probabilities / probabilities.sum())
            if z[i] > tables[-1] and not collapsed:
                atoms[z[i]] = draw(y[[i]]).pdf(y)
        counts.append(len(set(z)))
    return np.array([counts[100:]], float)


# %%
# The blocked sampler
# -------------------
# The library truncates the sticks and keeps the weights, so all labels can be drawn at once. It derives that sampler
# from the same model written in PyMC. All three must agree on the number of clusters.
with pm.Model() as same:
    w = models.stick_breaking("w", 1.0, 30)
    covariance = models.InverseWishart("covariance", 5, [0.4, 0.4], size=30)
    pm.Mixture("y", w, pm.MvNormal.dist(pm.MvNormal("mu", np.zeros(2), covariance / 0.1), covariance), observed=y)
blocked = sampling.sample(same, random_seed=1, progressbar=False, until="clustering")
runs = {
    "explicit": restaurant(False),
    "collapsed": restaurant(True),
    "blocked": blocked["posterior"]["n_clusters"].values,
}
for name, counts in runs.items():
    print(f"{name}: {counts.mean():.2f} +- {arviz.mcse(counts):.2f} clusters")

# %%
# All the data, the verdict, and rivals
# -------------------------------------
# A *sparse finite mixture* has many components and a small Dirichlet prior on their weights, which empties the spare
# ones. As their number grows it tends to a DP.
candidates = {
    "dp": models.dp_mixture(faithful),
    "sparse, 20": models.finite_mixture(faithful, components=20, weight_prior=0.05),
    "two": models.finite_mixture(faithful, components=2),
    "one": models.finite_mixture(faithful, components=1),
}
fits = {
    name: sampling.sample(candidate, random_seed=1, progressbar=False, until="clustering")
    for name, candidate in candidates.items()
}
print(diagnostics.convergence(fits["dp"]).summary())
print(diagnostics.compare(fits))
clustering = posterior.clustering(candidates["dp"], fits["dp"])
_, (left, right) = plt.subplots(1, 2)
for (cluster, rows), marker in zip(faithful.groupby(clustering.units["cluster"].to_numpy()), cycle("o^sv")):
    left.plot(rows["duration"], rows["waiting"], marker, ms=3, label=f"cluster {cluster}")
left.set(xlabel="eruption (minutes)", ylabel="wait (minutes)")
left.legend()
posterior.plot_cluster_count(clustering.counts, ax=right)

# %%
# What other methods do instead
# -----------------------------
# *Slice sampling* avoids truncation. Each row gets :math:`u_i \sim U(0, w_{z_i})`, and may then move only among the
# sticks heavier than that, of which there are finitely many. *Variational inference* replaces the posterior by the
# nearest distribution in which labels and parameters are independent. It is quick, but gives one answer, with no
# uncertainty about the number of clusters.
v = rng.beta(1, 1, 200)
w = v * np.cumprod(np.append(1, 1 - v[:-1]))
slices = rng.uniform(0, w[rng.choice(200, len(faithful), p=w / w.sum())])
print("Sticks that one slice sweep needs, in a draw from the prior:", np.argmax(np.cumprod(1 - v) < slices.min()) + 1)
variational = BayesianGaussianMixture(n_components=20, weight_concentration_prior=1, max_iter=1_000, random_state=0)
print("Variational weights over 1%:", np.sort(variational.fit(faithful).weights_[variational.weights_ > 0.01]).round(2))

# %%
# What we learn
# -------------
# Two kinds of eruption hold nearly all the rows. The count of occupied components is larger, since a DP spends small
# ones on skewness and stragglers: it is a property of the density estimate, not the number of kinds. The sparse
# finite mixture predicts as well as the DP.
#
# Two things to try
# -----------------
#
# - Run the two restaurants for 4,000 sweeps. Which has the smaller Monte Carlo error for the same time?
# - Set ``weight_prior=4``. How many of the twenty components are then used?
