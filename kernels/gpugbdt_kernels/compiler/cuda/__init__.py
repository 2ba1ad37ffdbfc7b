"""Translates kernels to CUDA C++ through CuPy."""
