"""
15a. Density regression four ways
=================================

In a motorcycle crash test the head's acceleration is first quiet, then violent, then noisy. How can a model
let the whole distribution change with time?
"""

import matplotlib.pyplot as plt

from stickbreak import datasets, diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 2

# %%
# The data
# --------
# There are 133 measurements.
crash = datasets.load("mcycle")
y, X = crash["acceleration"].rename("acceleration (g)"), crash["time"].to_frame("time (ms)")
crash.plot.scatter("time", "acceleration", s=8, xlabel="time (ms)", ylabel="acceleration (g)")

# %%
# The models
# ----------
# Each mixes straight lines, the *experts*. They differ in how the weights depend on :math:`x`.
#
# .. math::
#    y \mid x \sim \sum_k w_k(x) N(a_k + b_k x, \sigma_k^2)
#
# - The dependent DP keeps the weights constant, so only the lines move.
# - A mixture of experts takes a softmax of linear scores.
# - Kernel stick-breaking lets each stick break only near a centre of its own.
# - Probit stick-breaking breaks a fraction :math:`\Phi(f_k(x))`, where :math:`f_k` is smooth.
#
# The baseline is a Gaussian process with the same noise everywhere.
builders = models.ddp, models.mixture_of_experts, models.kernel_sbp, models.probit_sbp, models.gp_regression
candidates = {builder.__name__: builder(y, X) for builder in builders}
fits = {name: sampling.sample(candidate, random_seed=1, progressbar=False) for name, candidate in candidates.items()}
for name, idata in fits.items():
    print(f"{name}: {diagnostics.convergence(idata).summary().splitlines()[0]}")
print(diagnostics.compare(fits))
_, axes = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey=True)
for ax, name in zip(axes.flat, candidates, strict=False):
    posterior.plot_conditional_density(candidates[name], fits[name], ax=ax).set_title(name)
    ax.label_outer()

# %%
# Which expert rules where
# ------------------------
posterior.plot_experts(candidates["mixture_of_experts"], fits["mixture_of_experts"])

# %%
# What we learn
# -------------
# Weights that move with time let a quiet expert own the start, which a Gaussian process with one noise level cannot
# match. A few softmax experts do that as well as either stick. With constant weights every line is present at every
# time, and the dependent DP loses even to the baseline: flexibility in the wrong place does not help.
#
# Two things to try
# -----------------
#
# - Give the dependent DP ``weights="copula"``, so that its weights move too.
# - Draw ``posterior.plot_curve(..., of="sd")`` for the probit model and the baseline.
