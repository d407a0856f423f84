from typing import Any

import cupy


def top(x: cupy.ndarray, k: int) -> Any:
    places = cupy.argsort(x, 1)[:, : -k - 1 : -1]
    return -cupy.sort(cupy.partition(-x, k - 1, 1)[:, :k], 1), places


def scatter_add(into: cupy.ndarray, index: cupy.ndarray, values: cupy.ndarray) -> cupy.ndarray:
    result = into.copy()
    cupy.add.at(result, index, values)
    return result


def matrix_vector(matrix: cupy.ndarray, vector: cupy.ndarray) -> cupy.ndarray:
    return matrix @ vector
