"""
8. WAIC: what is being predicted?
=================================

WAIC estimates how well a model predicts new data. But is the new datum one more trial of a known child, or a whole
new child? And when should we not trust the estimate?
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import logsumexp

from stickbreak import datasets, diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 2

# %%
# The data and the criterion
# --------------------------
# Each of 197 children has six reaction times. For a unit :math:`i`, WAIC is the log of its mean likelihood over the
# draws, less the variance of its log-likelihood.
#
# .. math::
#    \widehat{\mathrm{elpd}} = \sum_i \log E[p(y_i \mid \theta)] - \sum_i \mathrm{Var}[\log p(y_i \mid \theta)]
times = datasets.load("reaction_times")
y, child = times["reaction_time"], times["child"]
_, ax = plt.subplots()
ax.semilogy(y.groupby(child).transform("median").rank(method="dense"), y, ".", ms=2)
ax.set(xlabel="child, in order of the median", ylabel="reaction time (ms)")
options = {"random_seed": 1, "progressbar": False}
candidates = {
    "normal": models.hierarchical_anova(y, child, transform="log"),
    "classes": models.dp_anova(y, child, transform="log"),
}
fits = {name: sampling.sample(candidate, **options) for name, candidate in candidates.items()}
terms = fits["classes"]["log_likelihood"]["y"].values.reshape(-1, child.nunique())
by_hand = np.sum(logsumexp(terms, axis=0) - np.log(len(terms)) - terms.var(axis=0, ddof=1))
print(diagnostics.convergence(fits["classes"]).summary())
print(f"By hand {by_hand:.1f}, by the library {diagnostics.waic(fits['classes']).elpd:.1f}")

# %%
# Two questions
# -------------
# For a new child the term is the density of all six times, with the child's class integrated out. For a new trial it
# is the density of one time given the child's other five. The second is easier, so its scores are higher, and the two
# tables must not be mixed.
for unit in ("group", "row"):
    print(diagnostics.compare(fits, unit=unit), end="\n\n")

# %%
# When refitting must overrule it
# -------------------------------
# WAIC and PSIS-LOO both guess, from one fit, what would happen without each unit. The guess fails when one unit sways
# the fit. Here a simulated sample of twenty has one wild value, and we can afford to refit without each row.
wild = np.append(np.random.default_rng(8).normal(size=19), 9.0)
idata = sampling.sample(models.finite_mixture(wild, components=1), **options)
waic, loo = diagnostics.waic(idata), diagnostics.loo(idata)
refitted = posterior.kfold(models.finite_mixture, wild, components=1, folds=len(wild))
print(f"WAIC {waic.elpd:.1f}, LOO {loo.elpd:.1f}, refitting {refitted.elpd:.1f}")
print(f"The wild value's penalty is {waic.p_i.values[-1]:.1f}, and its Pareto k {loo.pareto_k.values[-1]:.1f}")
_, ax = plt.subplots()
for name, score, marker in (("WAIC", waic, "o"), ("PSIS-LOO", loo, "^"), ("refitting", refitted, "s")):
    ax.plot(wild, score.elpd_i, marker, mfc="none", label=name)
ax.set(xlabel="simulated value", ylabel="log predictive density")
ax.legend()

# %%
# What we learn
# -------------
# Choose the unit by the question. A penalty over 0.4, or a Pareto k over 0.7, marks a unit at which both estimates
# flatter the model. If the ranking hangs on such units, refit.
#
# Two things to try
# -----------------
#
# - Run ``posterior.kfold(models.dp_anova, y, group=child, transform="log")``. Is it near the WAIC for a new child?
# - Fit a ``dp_mixture`` to the wild sample. Do its three scores agree better?
