"""The GPU's histogram, split evaluation and partition kernels."""
