"""
17. Adapting a template
=======================

Your model is nearly in the zoo. What does it take to change a prior, or the components, and keep the fast sampler?
"""

import matplotlib.pyplot as plt
import pymc as pm

from stickbreak import datasets, diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 3

# %%
# The data, and the template
# --------------------------
# Wages are positive and skewed, so a mixture of normals wastes components on their shape and gives some probability
# to negative pay. ``stickbreak template dp_mixture --priors`` prints a script whose heart is the model below, with a
# more careful prior.
y = datasets.load("wages")["wage"].rename("wage (US$ an hour)")
y.plot.hist(bins=45, color="lightgrey", xlabel=y.name, ylabel="workers")


def normal_mixture(y):
    data = models.prepare(y)
    with pm.Model(coords=data.coords | {"component": range(40)}) as model:
        response, location, scale, _ = models.register(data)
        w = models.stick_breaking("w", pm.Gamma("alpha", 1, 1), 40, dims="component")
        variance = pm.InverseGamma("variance", 2, 0.5 * scale**2, dims="component")
        mu = pm.Normal("mu", location, 3 * scale, dims="component")
        models.observe("y", pm.NormalMixture.dist(w, mu, variance**0.5), response)
    return model


# %%
# The edit
# --------
# Three lines change, to give gamma components with a mean :math:`m_k` and a shape :math:`a_k`.
#
# .. math::
#    y_i \sim \sum_k w_k \, \mathrm{Gamma}(a_k, a_k / m_k), \qquad \log m_k \sim N(\log \mathrm{median}, 1), \qquad
#    \log a_k \sim N(2, 0.7^2)
def gamma_mixture(y):
    data = models.prepare(y)
    with pm.Model(coords=data.coords | {"component": range(40)}) as model:
        response, location, _, _ = models.register(data)
        w = models.stick_breaking("w", pm.Gamma("alpha", 1, 1), 40, dims="component")
        shape = pm.LogNormal("shape", 2, 0.7, dims="component")
        mean = pm.LogNormal("mean", pm.math.log(location), 1, dims="component")
        models.observe("y", pm.Mixture.dist(w, pm.Gamma.dist(shape, shape / mean)), response)
    return model


# %%
# Read the plan, and look at the prior
# ------------------------------------
# The plan says which update each variable gets. Had the edit gone beyond what can be compiled, it would name NUTS and
# the reason.
candidates = {
    "normals": normal_mixture(y),
    "gammas": gamma_mixture(y),
    "one log-normal": models.finite_mixture(y, components=1, transform="log"),
}
print(sampling.plan(candidates["gammas"]))
posterior.plot_prior(candidates["gammas"])

# %%
# The fit, its verdict, and a comparison
# --------------------------------------
fits = {name: sampling.sample(candidate, random_seed=1, progressbar=False) for name, candidate in candidates.items()}
print(diagnostics.convergence(fits["gammas"]).summary())
print(diagnostics.compare(fits))
posterior.plot_sensitivity({name: (candidates[name], fits[name]) for name in candidates})

# %%
# What we learn
# -------------
# The verdict, WAIC and plots needed no change. The gammas keep wages positive, and predict as well as the normals but
# no better: a DP makes up for the wrong shape with more components. Neither clearly beats a single log-normal.
#
# Two things to try
# -----------------
#
# - Widen the prior of ``shape`` to ``pm.LogNormal("shape", 4, 2)``. Wages are rounded: watch for spikes.
# - Cap the wages at 15, and wrap the mixture in ``pm.Censored``. Is the fitted tail still right?
