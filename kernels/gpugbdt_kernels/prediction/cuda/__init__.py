"""Tree traversal on a GPU."""
