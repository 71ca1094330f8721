"""A CSR matrix on tensors. Products use `embedding_bag`, torch's fastest sparse kernel, or `half_precision`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from recpipe.kernels import device

# The float16 maximum is 65,504, so a matrix of this norm cannot overflow under an operator of norm <= 15.
HALF_NORM = 4096.0
_MIN_COMPILED_ENTRIES = 250_000  # with fewer entries, importing numba costs more than it saves
# These CPUs convert float16 in one instruction.
_CPU_SUPPORTS_HALF = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@dataclass(frozen=True)
class SparseMatrix:
    offsets: Tensor  # (rows + 1,)
    columns: Tensor  # (entries,)
    values: Tensor  # (entries,)
    width: int

    @classmethod
    def from_coordinates(
        cls, rows: Tensor, columns: Tensor, values: Tensor | None, shape: tuple[int, int]
    ) -> SparseMatrix:
        """Build a matrix from COO arrays. Entries keep their order within a row, and `values` defaults to ones."""
        offsets = torch.cat([rows.new_zeros(1), rows.bincount(minlength=shape[0]).cumsum(0)])
        if (rows[1:] < rows[:-1]).any():
            order = rows.int().argsort(stable=True)
            columns, values = columns.index_select(0, order), None if values is None else values.index_select(0, order)
        values = torch.ones(len(rows), device=rows.device) if values is None else values
        return cls(offsets, columns.contiguous(), values.contiguous(), shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.offsets) - 1, self.width

    @cached_property
    def row_counts(self) -> Tensor:
        return self.offsets.diff()

    @cached_property
    def rows(self) -> Tensor:
        """The row index of each entry."""
        return torch.repeat_interleave(self.row_counts, output_size=len(self.columns))

    @cached_property
    def T(self) -> SparseMatrix:
        return SparseMatrix.from_coordinates(self.columns, self.rows, self.values, (self.width, self.shape[0]))

    @cached_property
    def _half_values(self) -> Tensor:
        return self.values.half()

    def __matmul__(self, dense: Tensor) -> Tensor:
        return self.multiply_dense(dense)

    def multiply_dense(self, dense: Tensor, addend: Tensor | None = None, scale: Tensor | None = None) -> Tensor:
        """Return `self @ dense + addend`. With `scale`, a scalar or (rows, 1), return that times `scale` in float32."""
        if (
            dense.dtype == torch.half
            and len(self.values) >= _MIN_COMPILED_ENTRIES
            and _CPU_SUPPORTS_HALF
            and not device.is_on_accelerator(dense)
        ):
            from recpipe.kernels.half_precision import multiply_half_precision

            return multiply_half_precision((self.offsets, self.columns, self.values), dense, addend, scale)
        values = self._half_values if dense.dtype == torch.half else self.values
        result = embedding_bag(
            self.columns, dense.contiguous(), self.offsets, mode="sum", per_sample_weights=values,
            include_last_offset=True,
        )  # fmt: skip
        result = result if addend is None else result.add_(addend)
        return result if scale is None else result.float().mul_(scale)

    def sum_rows(self) -> Tensor:
        return self.values.new_zeros(self.shape[0]).index_add_(0, self.rows, self.values)

    def sum_columns(self) -> Tensor:
        return self.values.new_zeros(self.width).index_add_(0, self.columns, self.values)

    def compute_row_norms(self) -> Tensor:
        """Return the Euclidean norm of each row."""
        return self.values.new_zeros(self.shape[0]).index_add_(0, self.rows, self.values.square()).sqrt()

    def scale_entries(self, by_row: Tensor | None = None, by_column: Tensor | None = None) -> SparseMatrix:
        values = self.values if by_row is None else self.values * by_row.index_select(0, self.rows)
        return replace(self, values=values if by_column is None else values * by_column.index_select(0, self.columns))

    def filter_entries(self, entry_mask: Tensor) -> SparseMatrix:
        """Return a matrix of the entries where `entry_mask` is true."""
        cumulative_counts = torch.cat([self.offsets[:1], entry_mask.cumsum(0)])
        return SparseMatrix(
            cumulative_counts[self.offsets], self.columns[entry_mask], self.values[entry_mask], self.width
        )

    def select_rows(self, rows: Tensor) -> SparseMatrix:
        starts = self.offsets[rows]
        counts = self.offsets[rows + 1] - starts
        offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        entries = (starts - offsets[:-1]).repeat_interleave(counts)
        entries += torch.arange(len(entries), device=entries.device)
        return SparseMatrix(offsets, self.columns[entries], self.values[entries], self.width)

    def to_dense_transpose(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return the dense (width, rows) transpose. Call it on a block of rows, to bound memory."""
        dense = self.values.new_zeros((self.width, self.shape[0]), dtype=dtype)
        dense[self.columns, self.rows] = self.values.to(dtype)
        return dense

    def contains_pairs(self, rows: Tensor, columns: Tensor) -> Tensor:
        query_keys = rows * self.width + columns
        indices = torch.searchsorted(self._sorted_keys, query_keys)
        return self._sorted_keys[indices] == query_keys

    def find_nth_absent(self, rows: Tensor, n: Tensor) -> Tensor:
        """Return the `n`-th column, from 0, that has no entry in the row. Columns must be sorted and distinct."""
        return n + torch.searchsorted(self._absent_counts, rows * (self.width + 1) + n, right=True) - self.offsets[rows]

    @cached_property
    def _absent_counts(self) -> Tensor:
        """The number of absent columns before each entry, offset by row so that the array is sorted."""
        within_row = torch.arange(len(self.columns), device=self.columns.device) - self.offsets[self.rows]
        return self.rows * (self.width + 1) + self.columns - within_row

    @cached_property
    def _sorted_keys(self) -> Tensor:
        sentinel = self.columns.new_tensor([torch.iinfo(torch.int64).max])
        return torch.cat([(self.rows * self.width + self.columns).sort().values, sentinel])


def to_half(dense: Tensor) -> tuple[Tensor, Tensor]:
    """Return `dense / factor` in float16, and `factor`.

    Sparse products are bound by memory bandwidth, so float16 is about three times faster, with three significant
    digits.
    """
    flat = dense.reshape(-1)
    factor = flat.dot(flat).sqrt().clamp_min(1e-30) / HALF_NORM
    return (dense / factor).half(), factor
