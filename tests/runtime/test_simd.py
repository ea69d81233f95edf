"""The vector operations, against NumPy."""

import numba
import numpy as np

from shapedex_server.runtime import simd


@numba.njit
def apply_operations(values, output):
    a, b = simd.load_vector(values, 1), simd.load_vector(values, 17)
    simd.prefetch_cache_line(values, 0)
    simd.store_vector(output, 0, a * b + simd.broadcast_scalar(2) - a)
    simd.store_vector(output, 16, simd.select_max(a, b))
    simd.store_vector(output, 32, simd.select_min(a, b))
    simd.store_vector(output, 48, simd.reverse_lanes(simd.compute_sqrt(abs(a))))
    return (simd.reduce_sum(a), simd.reduce_max(a), simd.reduce_min(a)), a <= b, simd.find_lowest_bit(a <= b)


def test_vector_operations_equal_numpy():
    values = np.random.default_rng(0).normal(size=33).astype("f4")
    a, b, output = values[1:17], values[17:], simd.allocate_aligned((4, 16))
    reductions, mask, lowest_bit = apply_operations(values, output)
    expected = [a * b + 2 - a, np.maximum(a, b), np.minimum(a, b), np.sqrt(abs(a))[::-1]]
    np.testing.assert_allclose(output, expected, atol=1e-6)
    np.testing.assert_allclose(reductions, [a.sum(), a.max(), a.min()], atol=1e-5)
    assert [mask >> lane & 1 for lane in range(16)] == list(a <= b)
    assert lowest_bit == np.argmax(a <= b)
    assert output.ctypes.data % simd.CACHE_LINE_BYTES == 0
