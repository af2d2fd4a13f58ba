"""
9. DP residuals against normal and Student's t
==============================================

Are stronger earthquakes shallower? A regression answers only as well as it describes its residuals.
"""

import matplotlib.pyplot as plt
import pandas as pd

from stickbreak import datasets, diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 2

# %%
# The data
# --------
# The earthquakes near Fiji are mostly shallow or deep, with fewer between.
quakes = datasets.load("quakes")
y, X = quakes["depth"].rename("depth (km)"), quakes[["magnitude"]]
quakes.plot.scatter("magnitude", "depth", s=5, alpha=0.5, xlabel="magnitude (Richter)", ylabel="depth (km)")


# %%
# The models
# ----------
# The line stays, and the residuals become a DP mixture. Mixing over scales gives any symmetric, single-peaked shape
# with heavy tails. Mixing over locations too allows skewness and several modes.
#
# .. math::
#    y_i = x_i \beta + e_i, \qquad e_i \sim \sum_k w_k N(\mu_k, \sigma_k^2)
def build_candidates(y, X, **options):
    baselines = {
        residuals: models.linear_regression(y, X, residuals=residuals, **options)
        for residuals in ("normal", "student_t")
    }
    return baselines | {
        f"dp_{residuals}": models.dp_regression(y, X, residuals=residuals, **options)
        for residuals in ("scale", "location_scale")
    }


candidates = build_candidates(y, X)
fits = {name: sampling.sample(candidate, random_seed=1, progressbar=False) for name, candidate in candidates.items()}
print(diagnostics.convergence(fits["dp_location_scale"]).summary().splitlines()[0])
print(diagnostics.compare(fits))
_, (left, right) = plt.subplots(1, 2, figsize=(8, 3.4), width_ratios=(3, 2))
for name in ("dp_location_scale", "normal"):
    posterior.plot_density(candidates[name], fits[name], label=name, ax=left)
slopes = pd.DataFrame({name: posterior.coefficients(candidates[name], fits[name]).loc["magnitude"] for name in fits}).T
posterior.plot_effects(slopes.infer_objects(), ax=right).set_xlabel("km for each unit of magnitude")

# %%
# Where it does not win
# ---------------------
# The logarithms of wages are nearly normal around their line.
wages = datasets.load("wages")
candidates = build_candidates(wages["wage"], wages[["education", "experience"]], transform="log")
fits = {name: sampling.sample(candidate, random_seed=1, progressbar=False) for name, candidate in candidates.items()}
print(diagnostics.compare(fits))

# %%
# What we learn
# -------------
# On the earthquakes the residuals change the answer. The normal model's steep slope comes from strong quakes being
# more often in the shallow group. The mixture's slope is the shift *within* the groups, which is small. Neither lets
# the groups' shares depend on magnitude, as density regression would. On wages the DP does not win: all four tie.
#
# Two things to try
# -----------------
#
# - Fit ``models.probit_sbp(y, X)``, and add it to the earthquakes' table.
# - Leave out ``transform="log"`` for wages. How much of the loss can DP residuals make up?
