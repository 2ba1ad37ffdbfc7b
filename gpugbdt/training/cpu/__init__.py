"""Tree growth on the CPU."""
