"""Scalar and SIMD operations that only CPU kernels use."""
