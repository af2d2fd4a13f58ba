"""Finding a model's variables by their local names. PyMC prefixes each name with those of the enclosing models."""

import pymc as pm
from pytensor.graph.basic import Variable

SCOPE_SEPARATOR = "::"


def get_local_name(name: str) -> str:
    """Return `name` without the prefix of its named models."""
    return name.rpartition(SCOPE_SEPARATOR)[2]


def find_variable(model: pm.Model, local_name: str, response_name: str) -> Variable | None:
    """Return the variable called `local_name` in the response's model, or else in the nearest enclosing or nested one.

    The scope comes from `response_name`, because ``model.name`` is lost by ``pm.do``, ``pm.observe`` and ``copy``.
    """
    scope, distances = response_name.split(SCOPE_SEPARATOR)[:-1], {}
    for name, variable in model.named_vars.items():
        *prefix, last = name.split(SCOPE_SEPARATOR)
        if last == local_name and prefix[: len(scope)] == scope[: len(prefix)]:
            distances[variable] = abs(len(prefix) - len(scope))
    return min(distances, key=distances.__getitem__, default=None)
