"""Threads, recorded launches and memory."""
