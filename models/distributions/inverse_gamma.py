"""PyMC's inverse gamma distribution, with a numerically stable survival function for truncation.

PyMC computes the survival function as one minus the CDF. Its gradient is then NaN wherever the lower bound lies far
below the mode, as it does for finely rounded data, and NUTS diverges there.
"""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import InvGammaRV


class TruncatableInverseGammaRV(InvGammaRV):
    """A separate type, so that other models' inverse gamma variables are not affected."""


class TruncatableInverseGamma(pm.InverseGamma):
    """``pm.InverseGamma``, for use inside ``pm.Truncated``."""

    rv_op = TruncatableInverseGammaRV()

    def logccdf(value: Any, alpha: Any, beta: Any) -> TensorVariable:
        return pt.log(pt.gammainc(alpha, beta / value))
