"""A NumPy interpreter for PyTensor graphs, with vectorization over draws and shape inference."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.scalar as scalar
import pytensor.tensor as pt
from pymc.pytensorf import resolve_shapes
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.special import LogSumExp
from scipy import special

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.queries import find_parents, get_core_op


def evaluate_expressions(
    outputs: Sequence[Variable], input_values: Mapping[Variable, Any] | None = None
) -> list[np.ndarray]:
    """Evaluate `outputs` with NumPy, substituting `input_values` for the variables that it maps.

    These graphs are run a few times on whole arrays, for which ``pytensor.function`` would take seconds to
    compile. Static shapes are not enforced, so data can be replaced by fewer rows. Raise `UnsupportedModelError` if an
    output needs more than the shape of a random variable that is not in `input_values`.
    """
    results, sampled_rvs = _run_nodes(outputs, input_values or {})
    blockers = {*sampled_rvs, *(input_values or ())}
    for output in outputs if sampled_rvs else ():
        for rv in sampled_rvs.intersection(find_parents(output, blockers)):
            raise UnsupportedModelError(
                f"an expression needs the value of the random variable {rv.name or rv.owner.op.name!r}"
            )
    return results


def _run_nodes(
    outputs: Sequence[Variable], input_values: Mapping[Variable, Any]
) -> tuple[list[np.ndarray], set[Variable]]:
    """Return the values of `outputs`, and the random variables that were sampled to compute them."""
    values, sampled_rvs = dict(input_values), set[Variable]()

    def get_value(variable: Variable) -> Any:
        if variable in values:
            return values[variable]
        return variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True)

    for node in toposort(outputs, blockers=list(values)):
        inputs = [get_value(variable) for variable in node.inputs]
        if isinstance(node.op, OpFromGraph):
            results, _ = _run_nodes(node.op.inner_outputs, dict(zip(node.op.inner_inputs, inputs, strict=True)))
        elif isinstance(get_core_op(node.outputs[0]), ViewOp):  # Its `perform` would loop over draws in Python.
            results = inputs
        elif isinstance(get_core_op(node.outputs[0]), scalar.Second):  # Its `perform` would loop over elements.
            results = [np.broadcast_arrays(*inputs)[1].copy()]
        elif isinstance(core_op := get_core_op(node.outputs[0]), LogSumExp):  # Avoids a Python loop over draws.
            axes = tuple(axis % core_op.inner_inputs[0].ndim - core_op.inner_inputs[0].ndim for axis in core_op.axis)
            results = [special.logsumexp(inputs[0], axis=axes)]
        elif isinstance(core_op, Dot) and inputs[1].shape[-1] == 1 and _is_single_matrix(inputs[0]):
            results = [(inputs[1][..., 0] @ inputs[0].reshape(inputs[0].shape[-2:]).T)[..., None]]  # All draws at once.
        else:
            storage: list[list[Any]] = [[None] for _ in node.outputs]
            node.op.prepare_node(node, None, None, "py")  # Otherwise an integer's reciprocal is an integer.
            node.op.perform(node, inputs, storage)
            results = [output_storage[0] for output_storage in storage]
        values.update(zip(node.outputs, results, strict=True))
        if isinstance(node.op, RNGConsumerOp):
            sampled_rvs.update(node.outputs)
    return [np.asarray(get_value(output)) for output in outputs], sampled_rvs


def _is_single_matrix(matrices: np.ndarray) -> bool:
    return set(matrices.shape[:-2]) == {1}


def vectorize_expressions(outputs: Sequence[Variable], inputs: Sequence[Variable]) -> Callable[..., list[np.ndarray]]:
    """Return a function that evaluates `outputs` at draws of `inputs`, given optional `input_values` of other inputs.

    The draws and the results have a leading draw axis.
    """
    batched_inputs = {
        variable: pt.tensor(dtype=variable.dtype, shape=(None, *variable.type.shape)) for variable in inputs
    }
    batched_outputs = vectorize_graph(list(outputs), batched_inputs) if outputs else []

    def evaluate_draws(
        draws: Sequence[np.ndarray], input_values: Mapping[Variable, Any] | None = None
    ) -> list[np.ndarray]:
        results = evaluate_expressions(
            batched_outputs, dict(zip(batched_inputs.values(), draws, strict=True)) | dict(input_values or {})
        )
        return [
            result if result.ndim > output.ndim else np.broadcast_to(result, (len(draws[0]), *result.shape))
            for output, result in zip(outputs, results, strict=True)
        ]

    return evaluate_draws


def infer_shapes(expressions: Sequence[Variable]) -> list[tuple[int, ...]]:
    """Return the shape of each of `expressions`, which may be random."""
    return [tuple(shape.tolist()) for shape in evaluate_expressions(_build_shape_graphs(*expressions))]


@lru_cache(maxsize=16)
def _build_shape_graphs(*expressions: Variable) -> Sequence[Variable]:
    """Return the symbolic shapes of `expressions`.

    Every summary of a fit requests the same graphs, so they are cached. Their values depend on the data, and are not.
    """
    return resolve_shapes([pt.as_tensor(expression.shape) for expression in expressions])
