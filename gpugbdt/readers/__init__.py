"""Readers of table files. They import neither the command line nor the estimators."""
