"""Splits a product with a stack of matrices into plain ones. One matrix is a stack of one.

A row of y has a *route*: the row of x and the matrix of the weights whose product it is.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from suite.reference.layer import Tensors
from suite.tensor.types import Array


class Routes(NamedTuple):
    """One entry for each row of y. Rows are counted through all leading axes."""

    x_rows: Array
    matrices: Array

    @classmethod
    def of(cls, x: Array, data: Array, ids: Array | None = None) -> Self:
        if ids is None:  # each matrix serves an equal share of consecutive rows
            rows, matrices = math.prod(x.shape[:-1]), len(stacked(data))
            return cls(np.arange(rows), np.arange(matrices).repeat(rows // matrices))
        tokens, slots = np.indices(ids.shape)
        rows_per_token = x.shape[1]
        return cls((tokens * rows_per_token + slots % rows_per_token).ravel(), ids.ravel())


class Part(NamedTuple):
    """Some outputs that use one matrix, within the product of `x` and `data`."""

    places: Array  # where they stand among the outputs that were asked for
    x: Array  # only the rows that they use
    data: Array  # likewise
    row_of: Array  # for each of them, its row in `x`
    column_of: Array  # and its row in `data`


def stacked(data: Array) -> Array:
    return data if data.ndim == 3 else data[None]


def rows_of(x: Array) -> Array:
    """x as a float64 matrix, with its batch axes merged."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).astype(np.float64)


def by_matrix(
    multiply: Callable[[Array, Array], Array], x: Array, data: Array, ids: Array | None = None
) -> Array:
    """y as float32 rows. `multiply` takes rows of x and one matrix of the weights."""
    routes, rows, stack = Routes.of(x, data, ids), rows_of(x), stacked(data)
    y = np.empty((len(routes.x_rows), stack.shape[1]), np.float32)
    for matrix, y_rows in _grouped(routes.matrices):
        y[y_rows] = multiply(rows[routes.x_rows[y_rows]], stack[matrix])
    return y


def parts_at(inputs: Tensors, index: Array) -> Iterator[Part]:
    """Groups the outputs at these flat indices by the matrix that they use."""
    routes, stack, x = Routes.of(**inputs), stacked(inputs["data"]), inputs["x"]
    all_rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    y_rows, y_columns = np.divmod(index, stack.shape[1])
    for matrix, places in _grouped(routes.matrices[y_rows]):
        rows, row_of = np.unique(routes.x_rows[y_rows[places]], return_inverse=True)
        columns, column_of = np.unique(y_columns[places], return_inverse=True)
        yield Part(places, rows_of(all_rows[rows]), stack[matrix, columns], row_of, column_of)


def _grouped(matrices: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct matrix, with the places at which it occurs."""
    for matrix in np.unique(matrices):
        yield int(matrix), np.flatnonzero(matrices == matrix)
