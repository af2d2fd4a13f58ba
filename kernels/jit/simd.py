"""Intrinsics for SIMD vectors that stay in registers.

LLVM vectorizes only the innermost loop, which keeps an outer loop's accumulators in memory. A vector may be wider than
a hardware register, and then occupies several. All arrays must be C-contiguous.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model


class SimdVectorType(types.Type):
    """The numba type of a vector of `lane_count` values of `dtype`."""

    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype, self.lane_count = dtype, lane_count
        super().__init__(f"SimdVector({dtype}, {lane_count})")


@register_model(SimdVectorType)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: SimdVectorType) -> None:
        super().__init__(
            manager,
            vector_type,
            ir.VectorType(manager.lookup(vector_type.dtype).get_value_type(), vector_type.lane_count),
        )


@intrinsic(prefer_literal=True)
def create_zero_vector(typing_context: Any, array: Any, byte_count: Any) -> Any:
    """Return a zero vector of `byte_count` bytes with the dtype of `array`. It has at least one lane."""
    vector_type = SimdVectorType(array.dtype, max(8 * byte_count.literal_value // array.dtype.bitwidth, 1))
    return vector_type(array, byte_count), lambda context, *_: context.get_constant_null(vector_type)


@intrinsic
def count_lanes(typing_context: Any, vector: Any) -> Any:
    """Return the number of lanes in `vector`."""
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lane_count)


def _get_element_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def load_vector(typing_context: Any, template: Any, array: Any, index: Any) -> Any:
    """Load a vector of the type of `template` from `array`, starting at `index`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_element_pointer(context, builder, array, *arguments[1:])
        return builder.load(builder.bitcast(pointer, arguments[0].type.as_pointer()), align=1)

    return (
        (template(template, array, types.intp), codegen)
        if array.is_c_contig and array.dtype == template.dtype
        else None
    )


@intrinsic
def store_vector(typing_context: Any, vector: Any, array: Any, index: Any) -> Any:
    """Store `vector` in `array`, starting at `index`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_element_pointer(context, builder, array, *arguments[1:])
        builder.store(arguments[0], builder.bitcast(pointer, arguments[0].type.as_pointer()), align=1)

    return (
        (types.none(vector, array, types.intp), codegen) if array.is_c_contig and array.dtype == vector.dtype else None
    )


@intrinsic
def broadcast_scalar(typing_context: Any, template: Any, value: Any) -> Any:
    """Return a vector of the type of `template` with `value` in every lane."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.insert_element(*arguments, cgutils.int32_t(0))
        return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, template.lane_count)(None))

    return template(template, template.dtype), codegen


@intrinsic
def multiply_add(typing_context: Any, total: Any, first: Any, second: Any) -> Any:
    """Return `total + first * second`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(arguments[0], builder.fmul(*arguments[1:], flags=["contract"]), flags=["contract"])

    return total(total, total, total), codegen


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`, by repeatedly adding its two halves."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        partial_sums, half_width = arguments[0], vector.lane_count
        while half_width := half_width // 2:
            masks = (
                ir.VectorType(cgutils.int32_t, half_width)([*range(start, start + half_width)])
                for start in (0, half_width)
            )
            partial_sums = builder.fadd(*(builder.shuffle_vector(partial_sums, partial_sums, mask) for mask in masks))
        return builder.extract_element(partial_sums, cgutils.int32_t(0))

    return vector.dtype(vector), codegen
