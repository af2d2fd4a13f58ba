"""
11. Curve clusters against Gaussian processes
=============================================

Do chicks grow in a few distinct ways? And if the curves cluster, what should a cluster look like before we see it?
"""

import matplotlib.pyplot as plt

from stickbreak import datasets, diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 2

# %%
# The data
# --------
chicks = datasets.load("chick_weight")
columns = chicks["weight"].rename("weight (g)"), chicks["day"], chicks["chick"]
chicks.pivot(index="day", columns="chick", values="weight").plot(
    legend=False, color="grey", lw=0.6, ylabel="weight (g)"
)

# %%
# The models
# ----------
#
# .. math::
#    y_{ij} = m(t_{ij}) + b(t_{ij})^T \theta_{z_i} + u_i(t_{ij}) + e_{ij}
#
# There is a mean curve, a cluster's departure from it in B-splines :math:`b`, and the chick's own smooth deviation.
# The Gaussian process has the deviation alone. The *base measure* is the prior of :math:`\theta`. A normal one
# spreads a departure over all splines. Spike-and-slab lets each be exactly zero, and a heavy tail keeps most small
# and allows a few to be large.
candidates = {"gp": models.gp_fda(*columns)} | {
    base: models.dp_fda(*columns, base=base) for base in ("normal", "spike_slab", "heavy_tail")
}
fits = {name: sampling.sample(candidate, random_seed=1, progressbar=False) for name, candidate in candidates.items()}
for name, idata in fits.items():
    print(f"{name}: {' '.join(diagnostics.convergence(idata).summary().splitlines()[:2])}")
print(diagnostics.compare(fits))

# %%
# The clusters, and where they differ
# -----------------------------------
# Under spike-and-slab we can ask, for each cluster and spline, whether it departs from the mean curve at all.
posterior.plot_classes(candidates["normal"], fits["normal"]).set_xlabel("day")
posterior.plot_active_basis(candidates["spike_slab"], fits["spike_slab"]).set_xlabel(
    "day at which the spline is centred"
)

# %%
# A new chick
# -----------
# Given its first week, what will it weigh at three weeks?
given = {"y": [42, 52, 63, 80], "time": [0, 2, 4, 6]}
ax = posterior.plot_prediction(candidates["normal"], fits["normal"], given=given)
ax.set_xlabel("day")
for name in ("gp", "normal"):
    print(name, posterior.predict(candidates[name], fits[name], time=[21], given=given).round().to_dict("records"))

# %%
# What we learn
# -------------
# Clusters predict a new chick better than the Gaussian process does. Spike-and-slab does best, since the chicks hatch
# alike and part only after the first week, and it can say just that. But a whole chick sways a fit, so most terms are
# flagged: check the order of the base measures with ``posterior.kfold``.
#
# Two things to try
# -----------------
#
# - Fit with ``transform="log"``. Does it gain more than the clusters did?
# - Fit ``models.hdp_fda`` with the diet as cohort, and draw ``posterior.plot_shared_atoms``.
