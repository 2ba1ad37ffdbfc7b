"""The subset of Python in which kernels are written.

Importing a kernel module registers its functions for compilation, so such imports must not be lazy.
"""
