"""Benchmarks, and the commands that record results."""
