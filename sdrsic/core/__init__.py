"""Errors, settings and file handling that every other package uses."""
