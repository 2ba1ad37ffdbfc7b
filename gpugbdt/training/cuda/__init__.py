"""Tree growth on a GPU."""
