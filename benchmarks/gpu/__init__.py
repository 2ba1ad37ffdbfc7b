"""Benchmarks for a host with a GPU. ``python -m benchmarks.gpu`` runs them in order of value."""
