"""
15b. Glucose tolerance
======================

How does the risk of a high glucose reading change with age? That is a question about a tail, which a model of the
mean answers only by assumption.
"""

import matplotlib.pyplot as plt
import pandas as pd

from stickbreak import datasets, diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 3

# %%
# The data
# --------
# Plasma glucose was measured two hours into a tolerance test, in Pima women.
pima = datasets.load("pima_glucose").dropna(subset=["glucose", "age"])
y, X = pima["glucose"].rename("glucose (mg/dl)"), pima["age"].to_frame("age (years)")
pima.plot.scatter("age", "glucose", s=6, alpha=0.5, xlabel="age (years)", ylabel=y.name).axhline(140, color="grey")

# %%
# The models
# ----------
#
# .. math::
#    \Pr(y > 140 \mid x) = \sum_k w_k(x) \, \Phi\Big(\frac{a_k + b_k x - 140}{\sigma_k}\Big)
#
# Probit stick-breaking learns the weights. The baselines are straight lines with normal noise, for glucose and for
# its logarithm.
candidates = {
    "probit_sbp": models.probit_sbp(y, X),
    "normal": models.linear_regression(y, X),
    "normal (log)": models.linear_regression(y, X, transform="log"),
}
fits = {name: sampling.sample(candidate, random_seed=1, progressbar=False) for name, candidate in candidates.items()}
print(diagnostics.convergence(fits["probit_sbp"]).summary().splitlines()[0])
print(diagnostics.compare(fits))

# %%
# The risk, and a centile chart
# -----------------------------
_, ax = plt.subplots()
for name in ("probit_sbp", "normal"):
    posterior.plot_curve(candidates[name], fits[name], of="exceedance", at=140, label=name, ax=ax)
bands = pima.assign(high=y > 140).groupby(pd.qcut(pima["age"], 6))[["age", "high"]].mean()
ax.plot(bands["age"], bands["high"], "o", color="black", label="observed, in six bands")
ax.legend(loc="upper left")
posterior.plot_centiles(candidates["probit_sbp"], fits["probit_sbp"])

# %%
# What we learn
# -------------
# Glucose is skewed, and the mixture predicts it clearly better than a normal line. A logarithm recovers much of that
# gain at no cost, so try it first. The risk curves are nearer each other than the scores suggest, and part most at
# ages with few women.
#
# Two things to try
# -----------------
#
# - Add ``bmi``, and pass ``X={"bmi": [25, 40]}`` to ``plot_curve``.
# - Ask for the risk of passing 190. Which model is then further from the observed shares?
