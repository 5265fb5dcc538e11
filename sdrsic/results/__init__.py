"""Rows of results: their one schema, and how they are read and written in every format."""
