"""The product of a sparse matrix and a dense float16 matrix on a CPU.

The product is bound by memory latency, so the kernel prefetches the dense rows. It is LLVM vector code because numba
has no float16 type.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numba
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor
from torch.nn.functional import pad

from recpipe.kernels.jit import Array, compile_kernel, emit_broadcast, emit_pointer
from recpipe.kernels.threads import run_in_shared_pool

_LINE_WIDTH = 32  # float16 values per cache line; a panel of one or two lines is accumulated in registers
_PREFETCH_DISTANCE = 32  # in sparse entries
_TASK_LINES = 2**18


def multiply_half_precision(
    csr: tuple[Tensor, ...], dense: Tensor, addend: Tensor | None, scale: Tensor | None
) -> Tensor:
    """Implement `SparseMatrix.multiply_dense`. Sums accumulate in float32, independently for each column."""
    (offsets, columns, values), row_count = (tensor.detach().contiguous().numpy() for tensor in csr), len(csr[0]) - 1
    table, padded_addend = (_pad_to_cache_lines(dense[:0] if tensor is None else tensor) for tensor in (dense, addend))
    scales = torch.empty(0) if scale is None else scale.detach().expand(row_count, 1).contiguous().view(-1)
    result = table.new_empty(row_count, table.shape[1], dtype=torch.half if scale is None else torch.float32)
    int16_views = (tensor.view(torch.int16).numpy() for tensor in (table, padded_addend, result))
    kernel_arguments = offsets, columns, values, scales.numpy(), *int16_views
    entries_per_task = _TASK_LINES * _LINE_WIDTH // table.shape[1] + 1
    task_boundaries = [0, *offsets.searchsorted(range(0, len(values), entries_per_task)).tolist(), row_count]
    run_in_shared_pool(lambda row_range: _multiply_rows(*row_range, *kernel_arguments), list(pairwise(task_boundaries)))
    return result[:, : dense.shape[1]]


def _pad_to_cache_lines(table: Tensor) -> Tensor:
    padding = -table.shape[1] % _LINE_WIDTH
    return pad(table.detach(), (0, padding)) if padding else table.detach().contiguous()


def _build_panel_intrinsic(lane_count: int) -> Any:
    """Return an intrinsic that computes `lane_count` columns of one row of the product."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        columns, values, start, end, last, table, stride, addend, scale, output = arguments
        index_type, int32, byte, pointer_to = start.type, ir.IntType(32), ir.IntType(8), partial(emit_pointer, builder)
        float_vector_type, half_vector_type = (
            ir.VectorType(ir.FloatType(), lane_count),
            ir.VectorType(ir.HalfType(), lane_count),
        )
        prefetch_type = ir.FunctionType(ir.VoidType(), [byte.as_pointer(), int32, int32, int32])
        prefetch = cgutils.get_or_insert_function(builder.module, prefetch_type, "llvm.prefetch.p0")

        def emit_row_address(entry: Any) -> Any:
            return builder.add(table, builder.mul(builder.load(pointer_to(columns, index_type, entry)), stride))

        def emit_float32_load(address: Any) -> Any:
            return builder.fpext(
                builder.load(pointer_to(address, half_vector_type, index_type(0)), align=2), float_vector_type
            )

        def emit_scalar_product(vector: Any, scalars: Any, position: Any) -> Any:
            scalar = builder.load(pointer_to(scalars, ir.FloatType(), position))
            return builder.fmul(vector, emit_broadcast(builder, scalar, float_vector_type), flags=["contract"])

        total = cgutils.alloca_once_value(builder, ir.Constant(float_vector_type, None))
        with builder.if_then(cgutils.is_not_null(builder, addend)):
            builder.store(emit_float32_load(addend), total)
        with cgutils.for_range(builder, end, start=start) as loop:
            prefetch_entry = builder.add(loop.index, index_type(_PREFETCH_DISTANCE))
            prefetch_row = emit_row_address(
                builder.select(builder.icmp_signed("<", prefetch_entry, last), prefetch_entry, last)
            )
            for line in range(0, 2 * lane_count, 2 * _LINE_WIDTH):
                # The constants select a read, maximum temporal locality and the data cache.
                builder.call(prefetch, [pointer_to(prefetch_row, byte, index_type(line)), int32(0), int32(3), int32(1)])
            term = emit_scalar_product(emit_float32_load(emit_row_address(loop.index)), values, loop.index)
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        with builder.if_else(cgutils.is_not_null(builder, scale)) as (scaled, unscaled):
            with scaled:
                builder.store(
                    emit_scalar_product(builder.load(total), scale, index_type(0)),
                    pointer_to(output, float_vector_type, index_type(0)),
                    align=4,
                )
            with unscaled:
                builder.store(
                    builder.fptrunc(builder.load(total), half_vector_type),
                    pointer_to(output, half_vector_type, index_type(0)),
                    align=2,
                )

    def define_signature(
        _: Any, columns: Any, values: Any, start: Any, end: Any, last: Any, table: Any, stride: Any,
        addend: Any, scale: Any, output: Any,
    ) -> tuple[Any, Callable[..., None]]:  # fmt: skip
        """Sum the sparse entries from `start` up to `end`.

        `last` is the index of the matrix's final entry and `stride` is in bytes. The other arguments are addresses.
        """
        return numba.void(*[numba.intp] * 10), emit_code

    return intrinsic(define_signature)


_sum_line, _sum_two_lines = _build_panel_intrinsic(_LINE_WIDTH), _build_panel_intrinsic(2 * _LINE_WIDTH)


@compile_kernel
def _multiply_rows(
    first: int,
    end: int,
    offsets: Array,
    columns: Array,
    values: Array,
    scales: Array,
    table: Array,
    addend: Array,
    result: Array,
) -> None:
    """Compute rows `first` up to `end`. `table`, `addend` and `result` are int16 views.

    `addend` and `scales` may be empty; the intrinsic then receives the address 0.
    """
    stride, output_size_ratio = 2 * table.shape[1], result.shape[1] // table.shape[1]
    for row in range(first, end):
        entries = columns.ctypes.data, values.ctypes.data, offsets[row], offsets[row + 1], len(columns) - 1
        scale = numba.intp(scales.ctypes.data) + 4 * row if len(scales) else 0
        for panel in range(0, stride, 4 * _LINE_WIDTH):
            addend_address = numba.intp(addend.ctypes.data) + row * stride + panel if len(addend) else 0
            output = result.ctypes.data + output_size_ratio * (row * stride + panel)
            if stride - panel > 2 * _LINE_WIDTH:
                _sum_two_lines(*entries, table.ctypes.data + panel, stride, addend_address, scale, output)
            else:
                _sum_line(*entries, table.ctypes.data + panel, stride, addend_address, scale, output)
