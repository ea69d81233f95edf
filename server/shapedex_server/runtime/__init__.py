"""JIT compilation, SIMD, worker pools, cancellation and append-only arrays."""
