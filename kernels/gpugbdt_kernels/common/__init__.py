"""Math and data formats that kernels of several subjects use."""
