"""
15c. A map of zinc
==================

Floods of the Meuse leave zinc in the soil. Where is it likely to pass 500 mg/kg? Two coordinates are just two
predictors.
"""

import matplotlib.pyplot as plt
import pandas as pd

from stickbreak import datasets, diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 2

# %%
# The data
# --------
meuse = datasets.load("meuse")
y, X = meuse["zinc"].rename("zinc (mg/kg)"), pd.DataFrame({"east (km)": meuse["x"], "north (km)": meuse["y"]}) / 1_000
_, ax = plt.subplots(figsize=(5, 4.5))
plt.colorbar(ax.scatter(*X.to_numpy().T, c=y, cmap="viridis", norm="log", s=16), label=y.name)
ax.set(xlabel="east (km)", ylabel="north (km)", aspect="equal")

# %%
# The models
# ----------
# In kernel stick-breaking, stick :math:`k` breaks only near its centre :math:`c_k`. So each plane rules a patch, and
# neighbouring patches may differ abruptly. The Gaussian process is smooth everywhere.
#
# .. math::
#    w_k(s) = v_k(s) \prod_{l<k} (1 - v_l(s)), \qquad v_k(s) = h_k \exp\big(-|s - c_k|^2 / (2 \psi_k^2)\big)
candidates = {
    builder.__name__: builder(y, X, transform="log")
    for builder in (models.kernel_sbp, models.gp_regression, models.linear_regression)
}
fits = {name: sampling.sample(builder, random_seed=1, progressbar=False) for name, builder in candidates.items()}
print(diagnostics.convergence(fits["kernel_sbp"]).summary().splitlines()[0])
print(diagnostics.compare(fits))

# %%
# The risk
# --------
# The maps stop where there are no samples near by.
_, axes = plt.subplots(1, 2, figsize=(10, 4.4))
for ax, name in zip(axes, candidates, strict=False):
    posterior.plot_map(candidates[name], fits[name], of="exceedance", at=500, ax=ax).set(title=name, aspect="equal")

# %%
# What we learn
# -------------
# Both flexible models put the risk along the river, and both are far better than one plane. The mixture does not win:
# the Gaussian process ranks first, though within error. The logarithm of zinc is close to a smooth surface with even
# noise.
#
# Two things to try
# -----------------
#
# - Use ``river_distance`` as the only predictor. Does one good column beat two coordinates?
# - Map ``show="lower"``, to see where a high risk is certain.
