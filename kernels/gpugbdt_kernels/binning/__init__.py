"""Turns feature values into bins."""
