"""The numba kernels, and the SIMD layer they are written in."""
