"""
10. Latent classes against shrinkage
====================================

Do children come in a few kinds, quick and slow, or do they vary smoothly? Both stories pull each child towards
others, in different ways.
"""

import matplotlib.pyplot as plt
import numpy as np

from stickbreak import datasets, diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 3

# %%
# The data
# --------
times = datasets.load("reaction_times")
y, child = times["reaction_time"].rename("reaction time (ms)"), times["child"]
means = np.exp(np.log(y).groupby(child).mean())
means.plot.hist(bins=30, color="lightgrey", xlabel="a child's geometric mean time (ms)", ylabel="children")

# %%
# The models
# ----------
#
# .. math::
#    \log y_{ij} = u_i + e_{ij}, \qquad u_i \sim N(m, \tau^2) \quad \text{or} \quad u_i \sim P, \; P \sim
#    \mathrm{DP}(\alpha, P_0)
#
# Under the DP, children share values of :math:`u` exactly, and so form classes. We simulate true classes too, to see
# what a clear case looks like.
planted = datasets.simulate_subjects(80, random_seed=1).data
cases = {"Children": (y, child, "log"), "Simulated classes": (planted["y"], planted["group"], None)}
_, shrinkage = plt.subplots(1, 2, figsize=(8, 3.6))
for ax, (title, (values, group, transform)) in zip(shrinkage, cases.items(), strict=True):
    candidates = {
        "shrinkage": models.hierarchical_anova(values, group, transform=transform),
        "classes": models.dp_anova(values, group, transform=transform),
    }
    fits = {
        name: sampling.sample(candidate, random_seed=1, progressbar=False) for name, candidate in candidates.items()
    }
    print(f"{title}\n{diagnostics.convergence(fits['classes']).summary()}\n{diagnostics.compare(fits)}\n")
    raw_means = means if transform else values.groupby(group).mean()
    for name, marker in (("shrinkage", "o"), ("classes", "^")):
        draws = posterior.quantile(
            candidates[name], fits[name].isel(draw=slice(None, None, 10)), 0.5, group=raw_means.index
        )
        ax.plot(raw_means, draws.mean(["chain", "draw"]), marker, ms=3, label=name)
    unit = " (ms)" if transform else ""
    ax.axline((raw_means.min(),) * 2, slope=1, color="grey", lw=1)
    ax.set(xlabel=f"a subject's own mean{unit}", ylabel=f"its posterior mean{unit}", title=title)
    ax.legend()
    posterior.plot_classes(candidates["classes"], fits["classes"]).set_title(title)

# %%
# What we learn
# -------------
# Normal effects pull every subject towards one centre by the same share. Classes pull each towards its nearest class,
# which pays when there are gaps between them, as in the simulation. Among the children the DP does not clearly win.
# It still returns classes, because it can do nothing else, so they are slices of a continuum and not kinds of child.
#
# Two things to try
# -----------------
#
# - Simulate with ``spread=1``, so that the classes blur. When does shrinkage catch up?
# - Give the children ``residuals="dp"``. Does the shape of the noise matter more than that of the effects?
