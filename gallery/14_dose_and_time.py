"""
14. Dose and time: convex and AR mixtures
=========================================

How does a whole distribution move with a dose, or over the years? Bayesian Data Analysis asks this of a comet
assay, whose data are not public. We use a liver enzyme and life expectancy.
"""

import matplotlib.pyplot as plt
import numpy as np

from stickbreak import datasets, diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 3

# %%
# A liver enzyme at four doses
# ----------------------------
# A drug may leave most patients as they were and harm a few. The convex mixture has a part common to all doses. The
# AR mixture carries each dose's distribution on to the next, and renews a share :math:`\pi` of it.
#
# .. math::
#    \text{Convex: } P_j = \pi G_0 + (1 - \pi) G_j \qquad \text{AR: } P_t = (1 - \pi) P_{t-1} + \pi G_t
liver = datasets.load("liver_dose")
y, dose = liver["alt"], liver["dose_level"]
_, ax = plt.subplots()
ax.semilogy(dose + np.random.default_rng(14).uniform(-0.2, 0.2, len(y)), y, ".", ms=3)
ax.set(xlabel="dose level", ylabel="ALT (the source gives no unit)", xticks=range(1, 5))
builders = {"independent": models.independent_dps, "convex": models.convex_mixture, "ar": models.ar_mixture}
candidates = {"pooled": models.dp_mixture(y, transform="log")} | {
    name: builder(y, dose, transform="log") for name, builder in builders.items()
}
fits = {name: sampling.sample(builder, random_seed=1, progressbar=False) for name, builder in candidates.items()}
print(diagnostics.convergence(fits["ar"]).summary().splitlines()[0])
print(diagnostics.compare(fits))

# %%
# The question is in the tail: how does the risk of a value over 40 grow?
risk = posterior.exceedance(candidates["ar"], fits["ar"], 40).quantile([0.05, 0.5, 0.95], ["chain", "draw"]).values
_, ax = plt.subplots()
ax.errorbar(range(1, 5), risk[1], np.abs(risk[[0, 2]] - risk[1]), fmt="o", label="AR mixture, 90% interval")
ax.plot((y > 40).groupby(dose).mean(), "x", ms=8, color="C1", label="observed share")
ax.set(xlabel="dose level", ylabel="Pr(ALT > 40)", xticks=range(1, 5), ylim=(0, None))
ax.legend(loc="upper left")

# %%
# Life expectancy, and why this is no forecast
# --------------------------------------------
# The AR mixture knows the order of the periods, but has no trend. One more step of the process, ``posterior.NEW``, is
# the last distribution shrunk towards the global one. We hold back 2007 to see the difference. The same countries
# appear in each period, which the model ignores.
world = datasets.load("gapminder")
past = world[world["year"].between(1962, 2002) & (world["year"] % 10 == 2)]
model = models.ar_mixture(past["life_expectancy"].rename("life expectancy (years)"), past["year"])
idata = sampling.sample(model, random_seed=1, progressbar=False)
print(diagnostics.convergence(idata).summary().splitlines()[0])
periods = [*range(1962, 2003, 10), posterior.NEW]
posterior.plot_groups(model, idata, time=periods)
print(posterior.predict(model, idata, time=periods).round(1))
print(f"The observed median in 2007 is {world.loc[world['year'] == 2007, 'life_expectancy'].median():.1f}")

# %%
# What we learn
# -------------
# Dose matters, since pooling loses. With 150 patients at each dose, borrowing has no clear lead over separate DPs.
# Life expectancy rose in every decade, and rose again by 2007, yet the median of the new period falls back. So the AR
# mixture describes the observed doses or periods, and rejects any other. To extrapolate, use a regression on dose or
# time, whose trend is an assumption that you can state and check.
#
# Two things to try
# -----------------
#
# - Draw ``posterior.plot_share`` for both models of the liver. Do four doses say much about ``pi``?
# - Fit ``models.dp_regression`` with ``X=past[["year"]]``, a linear trend, and predict 2007.
