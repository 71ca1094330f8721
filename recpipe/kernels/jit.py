"""The numba decorator and LLVM helpers shared by the compiled kernels."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call, cache the machine code on disk, and release the GIL while it runs."""
    return cast(F, njit(cache=True, nogil=True)(function))


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})  # type: ignore[untyped-decorator]
def compute_dot_product(left: Array, right: Array) -> float:
    """Return the inner product in float32. `fastmath` permits reassociation, so the loop is vectorised."""
    total = np.float32(0)
    for index in range(len(left)):
        total += left[index] * right[index]
    return total  # type: ignore[return-value]


def emit_pointer(builder: Any, address: Any, element_type: Any, index: Any) -> Any:
    """Emit a pointer to element `index` of an array of `element_type` at the integer `address`."""
    return builder.gep(builder.inttoptr(address, element_type.as_pointer()), [index])


def emit_broadcast(builder: Any, scalar: Any, vector_type: Any) -> Any:
    """Emit a vector of `vector_type` with `scalar` in every lane."""
    zeros, lane_type = ir.Constant(vector_type, None), ir.IntType(32)
    shuffle_mask = ir.Constant(ir.VectorType(lane_type, vector_type.count), None)
    return builder.shuffle_vector(builder.insert_element(zeros, scalar, lane_type(0)), zeros, shuffle_mask)
