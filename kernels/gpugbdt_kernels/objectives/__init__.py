"""Losses, gradients and metrics."""
