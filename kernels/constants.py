"""Codes and table layouts that the compiler writes and the kernels read."""

from typing import NamedTuple

PROPOSAL_COLUMN_COUNT = 2
"""The number of leading columns of a formula's component table, which hold the normal proposal for splits."""


NO_SLOT, ALL_SLOTS = -2, -1
"""Values of `CoordinateStep.slot` for a coordinate that changes no component, or possibly all of them."""


SPAN_PARAMETERS, SPAN_PRIOR, SPAN_PRIOR_DRAW, SPAN_ALL_SHARED, SPAN_GAUSSIAN_BLOCK, SPAN_TAIL = range(6)
"""Indices of the leading bytecode spans.

They compute a component's parameters, log prior and prior draw, all shared nodes, and the nodes that depend on the
Gaussian block. The spans of the unused components, if any, start at `SPAN_TAIL`.
"""


class CoordinateStep(NamedTuple):
    """The update of one shared coordinate. Compiled code stores it as a row of integers.

    Attributes
    ----------
    register
        The bytecode register that holds the coordinate.
    shared_span, component_span
        The indices of the spans that compute its shared log density terms, and those of one occupied component (or -1).
    slot
        The component whose parameters it changes, or `ALL_SLOTS` or `NO_SLOT`.
    owner_slot
        The component to which it belongs, or -1.
    partner_column
        The column of the occupied components that is shifted to compensate for it, or -1.
    changes_weights
        1 if it changes the mixture weights, else 0.
    start_coefficient, stop_coefficient, start_row, stop_row
        The slices of `Schedule.index_pool` that list the coefficients and rows that it changes.
    """

    register: int
    shared_span: int
    component_span: int
    slot: int
    owner_slot: int
    partner_column: int
    changes_weights: int
    start_coefficient: int
    stop_coefficient: int
    start_row: int
    stop_row: int


SHARING_NONE, SHARING_CONVEX, SHARING_AUTOREGRESSIVE = range(3)
"""How a group's weights derive from its local weights: as they are, by convex combination, or autoregressively."""


KERNEL_HAZARD, KERNEL_LOG_WIDTH, KERNEL_CENTRES = range(3)
"""Columns of a kernel gate's table: `-log(1 - height)`, the log width, and the first coordinate of the centre."""


CLASS_PRIOR_NORMAL, CLASS_PRIOR_SPIKE_SLAB, CLASS_PRIOR_STUDENT_T = range(3)
"""The priors of class coefficients."""


MIN_LOG_SCALE = -250.0
"""The lower bound that `models.Spectrum` applies to a log scale. A test asserts that the two values are equal."""
