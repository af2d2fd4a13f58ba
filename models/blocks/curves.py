"""Building blocks for functional data: the mean curve, the clusters' curves, and subject-specific random effects."""

from typing import NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from stickbreak.models.blocks.base_measures import base_scale, component_variance
from stickbreak.models.blocks.linear_predictor import fixed_effects
from stickbreak.models.distributions.group_mixture import Deviation
from stickbreak.models.inputs.preparation import Data
from stickbreak.models.inputs.validation import check_choice, check_positive

CURVE_WIDTH = 3.0


class Curve(NamedTuple):
    """At each row: the mean curve with any fixed effects, the B-splines, and the orthogonalized basis functions."""

    mean: TensorVariable
    basis: TensorVariable
    shapes: TensorVariable


def mean_curve(data: Data, location: TensorVariable) -> Curve:
    """Add the spline basis, and the mean curve that all subjects share.

        level + sum_h curve_h shape_h(t) + x beta,    curve_h ~ Normal(0, (3 sd)^2)

    ``shape_h`` are orthogonalized basis functions of increasing frequency and decreasing amplitude. ``sd`` is the
    standard deviation of the response.
    """
    if data.splines is None:
        raise ValueError("time is missing. Pass each row's group and time to prepare.")
    model, shape_coefficients = pm.modelcontext(None), data.splines.smooth_shapes()
    spline_count = len(shape_coefficients)
    model.add_coords(
        {"spline": range(spline_count), "shape": range(spline_count), "curve_shape": range(1, spline_count)}
    )
    pm.Data("knots", data.splines.knots)
    pm.Data("time", data.splines.times, dims="row")
    pm.Data("time_is_date", int(data.splines.dates))
    basis = pm.Data("basis", data.splines.basis(), dims=("row", "spline"))
    shapes = basis @ pm.Data("shapes", shape_coefficients, dims=("spline", "shape"))
    linear_term = fixed_effects(data, location, level=True)
    curve = pm.Normal("curve", 0.0, CURVE_WIDTH * model["spread"], dims="curve_shape")
    return Curve(linear_term.rows + shapes[:, 1:] @ curve, basis, shapes)


def curve_atoms(base: str, nu: float = 1.0) -> TensorVariable:
    """Add each cluster's spline coefficients ``theta``, as deviations from the mean curve in units of the scale.

    ``"normal"``: ``Normal(0, v_h)``, with ``v_h ~ InverseGamma(2, 1)`` for spline ``h``.
    ``"spike_slab"``: that with probability ``inclusion_h ~ Beta(1, 1)``, and else zero.
    ``"heavy_tail"``: ``Normal(0, 1 / psi_kh)``, with ``psi_kh ~ Gamma(nu/2, nu/2)``.
    """
    check_choice("base", base, ("normal", "spike_slab", "heavy_tail"))
    dims, nu = ("component", "spline"), check_positive("nu", nu)
    if base == "heavy_tail":
        return pm.Normal("theta", 0.0, tau=pm.Gamma("psi", nu / 2, nu / 2, dims=dims), dims=dims)
    sd = pt.sqrt(pm.InverseGamma("theta_variance", 2.0, 1.0, dims="spline"))
    if base == "normal":
        return pm.Normal("theta", 0.0, sd, dims=dims)
    included = pm.Bernoulli("included", pm.Beta("inclusion", 1.0, 1.0, dims="spline"), dims=dims)
    return included * pm.Normal("slab", 0.0, sd, dims=dims)


def subject_deviation(curve: Curve, scale: TensorVariable) -> Deviation:
    """Add a subject-specific random effect: a Gaussian process whose spectrum is learned.

    sum_h u_h shape_h(t),    u_h ~ Normal(0, deviation_variance_h),    deviation_variance_h ~ InverseGamma(1, b)
    """
    variance = component_variance("deviation_variance", 1.0, base_scale("deviation_b", scale), dims="shape")
    return Deviation(curve.shapes, pt.sqrt(variance))
