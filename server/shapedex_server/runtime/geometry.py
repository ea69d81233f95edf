"""Plane geometry for kernels. Points are complex numbers `x + iy`."""

import numpy as np

from shapedex_server.runtime.jit import compile_inline

type Box = tuple[float, float, float, float]
"""`(x, y, width, height)` in pixels, with y down."""


@compile_inline
def compute_cross_product(a: complex, b: complex) -> float:
    return a.real * b.imag - a.imag * b.real


@compile_inline
def compute_norm(point: complex) -> float:
    return np.sqrt(point.real * point.real + point.imag * point.imag)
