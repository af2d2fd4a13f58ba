"""Building a model with the constants of a saved fit, in place of those that today's defaults give."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pymc as pm
from pytensor.tensor import TensorVariable

_SAVED_CONSTANTS: ContextVar[Mapping[Any, Any] | None] = ContextVar("saved_constants", default=None)


@contextmanager
def use_saved_constants(constants: Mapping[Any, Any]) -> Iterator[None]:
    """Make `register_optional_constant` read `constants`, so that a model gets the graph that it was saved with."""
    token = _SAVED_CONSTANTS.set(constants)
    try:
        yield
    finally:
        _SAVED_CONSTANTS.reset(token)


def register_optional_constant(
    name: str, compute_value: Callable[[], Any], dims: tuple[str, ...] = ()
) -> TensorVariable | None:
    """Add the result of `compute_value` to the model in context as ``pm.Data``, unless it is None."""
    saved = _SAVED_CONSTANTS.get()
    value = compute_value() if saved is None else saved.get(pm.modelcontext(None).name_for(name))
    return None if value is None else pm.Data(name, value, dims=dims or None)
