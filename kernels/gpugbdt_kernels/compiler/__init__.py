"""The back ends that compile kernels."""
