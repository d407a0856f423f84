# pyopencl needs Mako only once it reduces; without this line its lack would look like a fault.
import mako  # noqa: F401
import pyopencl.array as cl_array


def reduce(x: cl_array.Array, y: cl_array.Array, op: str) -> object:
    return cl_array.dot(x, y) if op == "dot" else getattr(cl_array, op)(x)
