"""Top-K of inner products on a CPU, without materialising the score matrix.

A matrix product followed by a selection spends half its time writing and reading scores. Here each tile of scores stays
in vector registers and is compared with each user's threshold, the K-th best score so far. Few tiles exceed it.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from torch import Tensor
from torch.nn.functional import pad

from recpipe.kernels.jit import emit_broadcast, emit_pointer
from recpipe.kernels.sparse import SparseMatrix
from recpipe.kernels.threads import run_batches

# Users and items in a tile: 24 of AVX-512's 32 registers, or 12 of AVX2's 16. numba's cache is keyed on the same flags.
_LANE_COUNT, _TILE_ITEM_COUNT = 64 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 16, 6
_TASK_USER_COUNT = 256
_SHIFT_WIDTH = 16  # list entries shifted by one vector operation
# Floats per panel of item vectors; a panel stays in the L1 cache for all users of a task.
_PANEL_FLOATS = 2**13


def select_top_products(
    users: Tensor, items: Tensor, k: int, allowed: Tensor, seen: SparseMatrix
) -> tuple[Tensor, Tensor]:
    """Return the (users, `k`) indices and scores of the best items in `allowed` that are not in the user's `seen` row.

    A list with fewer than `k` such items is padded with the score -inf.
    """
    user_count = len(users)
    tiles = pad(users, (0, 0, 0, -user_count % _LANE_COUNT)).unflatten(0, (-1, _LANE_COUNT)).mT.contiguous().numpy()
    padding = -len(items) % _TILE_ITEM_COUNT
    item_arrays = pad(items, (0, 0, 0, padding)).contiguous().numpy(), pad(allowed, (0, padding)).numpy()
    seen_arrays = (
        seen.offsets.numpy(),
        (seen.rows * seen.width + seen.columns).sort().values.remainder(seen.width).numpy(),
    )
    top_items, top_scores = torch.empty(user_count, k, dtype=torch.long), torch.empty(user_count, k)
    kernel_arguments = tiles, *item_arrays, *seen_arrays, top_items.numpy(), top_scores.numpy()
    run_batches(lambda start: _scan_items(start, *kernel_arguments), range(0, user_count, _TASK_USER_COUNT), "ranking")
    return top_items, top_scores


@intrinsic  # type: ignore[untyped-decorator]
def _score_tile(
    _: Any, users: Any, items: Any, width: Any, thresholds: Any, output: Any
) -> tuple[Any, Callable[..., Any]]:
    """Write the tile's scores to `output`, and return a bit mask of the users with a score above their threshold.

    All arguments except `width` are addresses. This is LLVM vector code because numba's loop vectoriser does not keep a
    tile in registers.
    """

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        users, items, width, thresholds, output = arguments
        float_type, vector_type, index_type = ir.FloatType(), ir.VectorType(ir.FloatType(), _LANE_COUNT), width.type
        zeros, pointer_to = ir.Constant(vector_type, None), partial(emit_pointer, builder)
        sums = [cgutils.alloca_once_value(builder, zeros) for _ in range(_TILE_ITEM_COUNT)]
        with cgutils.for_range(builder, width) as loop:
            user_values = builder.load(pointer_to(users, vector_type, loop.index), align=4)
            for item, total in enumerate(sums):
                value = builder.load(
                    pointer_to(items, float_type, builder.add(builder.mul(width, index_type(item)), loop.index))
                )
                product = builder.fmul(user_values, emit_broadcast(builder, value, vector_type), flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        threshold, exceeds = builder.load(pointer_to(thresholds, vector_type, index_type(0)), align=4), []
        for item, total in enumerate(sums):
            builder.store(builder.load(total), pointer_to(output, vector_type, index_type(item)), align=4)
            exceeds.append(builder.fcmp_ordered(">", builder.load(total), threshold))
        return builder.zext(builder.bitcast(reduce(builder.or_, exceeds), ir.IntType(_LANE_COUNT)), index_type)

    return numba.intp(*[numba.intp] * 5), emit_code


@intrinsic  # type: ignore[untyped-decorator]
def _insert_sorted(_: Any, scores: Any, items: Any, score: Any, item: Any) -> tuple[Any, Callable[..., Any]]:
    """Insert (`score`, `item`) into the `_SHIFT_WIDTH` sorted entries after these addresses, without branching.

    An entry with a score >= `score` is unchanged. Any other becomes the lower of the new entry and its predecessor.
    """

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        updates, index_type = [], arguments[0].type
        for address, inserted in zip(arguments[:2], arguments[2:], strict=True):
            vector_type = ir.VectorType(inserted.type, _SHIFT_WIDTH)
            current, previous = (
                emit_pointer(builder, builder.add(address, index_type(byte_offset)), vector_type, index_type(0))
                for byte_offset in (4, 0)
            )
            updates.append(
                (
                    current,
                    builder.load(current, align=4),
                    builder.load(previous, align=4),
                    emit_broadcast(builder, inserted, vector_type),
                )
            )
        keeps_current, takes_inserted = (
            builder.fcmp_ordered(">=", existing, updates[0][3]) for existing in updates[0][1:3]
        )
        for pointer, current, previous, inserted in updates:
            builder.store(
                builder.select(keeps_current, current, builder.select(takes_inserted, inserted, previous)),
                pointer,
                align=4,
            )

    return numba.void(numba.intp, numba.intp, numba.float32, numba.int32), emit_code


@intrinsic  # type: ignore[untyped-decorator]
def _find_lowest_bit(_: Any, bits: Any) -> tuple[Any, Callable[..., Any]]:
    return numba.intp(bits), lambda context, builder, signature, arguments: builder.cttz(arguments[0], cgutils.true_bit)


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _scan_items(
    first: int, tiles: Any, items: Any, allowed: Any, offsets: Any, seen: Any, top_items: Any, top_scores: Any
) -> None:
    """Fill `top_items` and `top_scores` for the `_TASK_USER_COUNT` users from index `first`.

    Items are scanned in index order and must exceed the threshold, so ties go to the lower index.
    """
    last, width, k = min(first + _TASK_USER_COUNT, len(top_items)), items.shape[1], top_items.shape[1]
    thresholds, tile = (
        np.full(_TASK_USER_COUNT, np.inf, np.float32),
        np.empty((_TILE_ITEM_COUNT, _LANE_COUNT), np.float32),
    )
    thresholds[: last - first] = -np.inf
    next_seen = offsets[first:last].copy()
    shape = last - first, 1 + k + -k % _SHIFT_WIDTH  # column 0 is a sentinel with score +inf
    best_scores, best_items = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int32)
    best_scores[:, 0] = np.inf
    panel_size = max(_PANEL_FLOATS // (width * _TILE_ITEM_COUNT), 1) * _TILE_ITEM_COUNT
    for panel_start in range(0, len(items), panel_size):
        for tile_start in range(0, last - first, _LANE_COUNT):
            users_address, thresholds_address = (
                tiles.ctypes.data + 4 * width * (first + tile_start),
                thresholds.ctypes.data + 4 * tile_start,
            )
            for start in range(panel_start, min(panel_start + panel_size, len(items)), _TILE_ITEM_COUNT):
                lane_mask = _score_tile(
                    users_address, items.ctypes.data + 4 * width * start, width, thresholds_address, tile.ctypes.data
                )
                while lane_mask:
                    lane = _find_lowest_bit(lane_mask)
                    lane_mask &= lane_mask - 1
                    for row in range(_TILE_ITEM_COUNT):
                        score, item, task_user = tile[row, lane], start + row, tile_start + lane
                        if score <= thresholds[task_user] or not allowed[item]:
                            continue
                        user = first + task_user
                        while next_seen[task_user] < offsets[user + 1] and seen[next_seen[task_user]] < item:
                            next_seen[task_user] += 1
                        if next_seen[task_user] < offsets[user + 1] and seen[next_seen[task_user]] == item:
                            continue
                        for rank in range(shape[1] - 1 - _SHIFT_WIDTH, -1, -_SHIFT_WIDTH):
                            byte_offset = 4 * (task_user * shape[1] + rank)
                            _insert_sorted(
                                best_scores.ctypes.data + byte_offset, best_items.ctypes.data + byte_offset, score, item
                            )
                        thresholds[task_user] = best_scores[task_user, k]
    top_scores[first:last], top_items[first:last] = best_scores[:, 1 : k + 1], best_items[:, 1 : k + 1]
