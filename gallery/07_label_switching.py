"""
7. Label switching, and how to judge convergence
================================================

A fit of a mixture can have an R-hat well above 1.01 and be perfectly good. Which quantities should we judge?
"""

import arviz
import matplotlib.pyplot as plt

from stickbreak import datasets, diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 2

# %%
# The data and the model
# ----------------------
#
# .. math::
#    y_i \sim \sum_k w_k N(\mu_k, \sigma_k^2), \qquad w \sim \text{stick-breaking}
#
# Renumbering the components does not change the likelihood. So the posterior has many copies of each mode, and a
# chain may stay long in one. We turn off the library's moves on whole clusters, to see plain Gibbs sampling.
y = datasets.load("galaxies")["velocity"].rename("velocity (km/s)")
model = models.dp_mixture(y)
idata = sampling.sample(model, moves=False, extend=False, random_seed=1, progressbar=False)
posterior.plot_density(model, idata)

# %%
# One label, and one density
# --------------------------
# The mean of component 0 depends on the numbering. The density at a point does not.
mu, density = idata["posterior"]["mu"].isel(component=0), posterior.density(model, idata, [20_000]).squeeze()
_, axes = plt.subplots(2, sharex=True, figsize=(7, 4.2))
for ax, draws, name in zip(axes, (mu, density), ("mu[0] (km/s)", "density at 20,000"), strict=True):
    ax.plot(draws.values.T, lw=0.7)
    ax.set(ylabel=name, title=f"Four chains: R-hat {arviz.rhat(draws.values):.3f}, ESS {arviz.ess(draws.values):,.0f}")
axes[0].set_ylim(5_000, 37_000)  # An empty component can be far outside.
axes[1].set_xlabel("draw")

# %%
# The verdict
# -----------
# ``convergence`` judges only what ignores the labels: the log-likelihood and densities for *predictions*, and counts
# and co-clustering for *the clustering*. It must still catch a run that is really too short, as one of 1,000
# simulated rows is without the moves.
print(diagnostics.convergence(idata))
harder = models.dp_mixture(datasets.simulate_mixture(1_000, random_seed=1).data)
runs = {
    moves: sampling.sample(harder, moves=moves, extend=False, random_seed=1, progressbar=False)
    for moves in (False, True)
}
_, axes = plt.subplots(2, sharex=True, sharey=True, figsize=(7, 4.2))
for ax, (moves, run) in zip(axes, runs.items(), strict=True):
    print(f"\nmoves={moves}\n{diagnostics.convergence(run).summary()}")
    posterior.plot_trace(run, "n_clusters", ax=ax).set_title(f"moves={moves}")
    ax.label_outer()

# %%
# Describing the clusters all the same
# ------------------------------------
# Averaging ``mu[0]`` blends different clusters. ``clustering`` first finds one partition, and in each draw takes the
# component that holds each cluster's rows.
idata = sampling.sample(model, until="clustering", random_seed=1, progressbar=False)
print("Means by label:", idata["posterior"]["mu"].mean(["chain", "draw"]).values[:3].round())
print(posterior.clustering(model, idata).parameters.xs(f"mean of {y.name}", level="parameter").round())

# %%
# What we learn
# -------------
# Judge, and report, only what stays the same when the components are renumbered. The clustering converges later than
# the density, so it has its own verdict.
#
# Two things to try
# -----------------
#
# - Sort ``mu`` within each draw and compute R-hat again. When would sorting mislead?
# - Fit ``harder`` with ``until="clustering"``, and look at the ``thin`` in its posterior's attributes.
