"""Tree traversal on the CPU."""
