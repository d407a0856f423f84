import cupy

FUNCTIONS = {
    "sum": cupy.sum,
    "product": cupy.prod,
    "min": cupy.min,
    "max": cupy.max,
    "argmin": cupy.argmin,
    "argmax": cupy.argmax,
    "count": cupy.count_nonzero,
}


def reduce(x: cupy.ndarray, y: cupy.ndarray, op: str) -> cupy.ndarray:
    return cupy.dot(x, y) if op == "dot" else FUNCTIONS[op](x)
