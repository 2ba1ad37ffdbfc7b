"""Tree traversal."""
