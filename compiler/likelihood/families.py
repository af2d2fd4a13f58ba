"""The distribution families of a likelihood's components, as the compiler identifies them."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import pytensor.tensor as pt
from pymc.pytensorf import normalize_rng_param
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable

from stickbreak.compiler.ir.row_program import RowProgram


@dataclass(frozen=True, eq=False)
class FamilySpec:
    """Identifies a distribution family. A family without a built-in kernel has a `program` for its log density."""

    name: str
    parameter_names: tuple[str, ...]
    is_discrete: bool = False
    program: RowProgram | None = None


# Parameters are in the order of PyMC's operation.
NORMAL = FamilySpec("normal", ("mean", "sd"))
STUDENT_T = FamilySpec("t", ("nu", "mean", "sd"))
MULTIVARIATE_NORMAL = FamilySpec("multivariate_normal", ("mean", "covariance"))
POISSON = FamilySpec("poisson", ("rate",), is_discrete=True)

BUILTIN_FAMILIES = {family.name: family for family in (NORMAL, STUDENT_T, MULTIVARIATE_NORMAL, POISSON)}
"""The families that have kernels, by the name of PyMC's operation."""


def get_family(dist: Variable) -> FamilySpec:
    """Return the family of the scalar distribution `dist`."""
    op = dist.owner.op
    if isinstance(op, RandomVariable) and op.name in BUILTIN_FAMILIES:
        return BUILTIN_FAMILIES[op.name]
    return _create_family(op, len(op.dist_params(dist.owner)))


def rebuild_distribution(op: Any, parameters: list[Variable]) -> Variable:
    """Return the distribution of `op` with other `parameters`."""
    if isinstance(op, RandomVariable):
        return op.make_node(normalize_rng_param(None), None, *parameters).default_output()
    return op.rv_op(*parameters)


@cache
def _create_family(op: Any, parameter_count: int) -> FamilySpec:
    parameters = [pt.dscalar() for _ in range(parameter_count)]
    dist, parameter_names = rebuild_distribution(op, parameters), tuple(map(str, range(parameter_count)))
    program = RowProgram(dist, parameters, (), ())
    return FamilySpec(op.name or type(op).__name__, parameter_names, "float" not in dist.dtype, program)
