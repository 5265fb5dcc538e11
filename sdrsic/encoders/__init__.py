"""Frozen networks, their weights and preprocessing, and the extraction of features."""
