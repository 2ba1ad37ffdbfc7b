"""The CPU's histogram, split evaluation and partition kernels."""
