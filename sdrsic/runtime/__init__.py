"""Errors, files, devices, progress and processes. Nothing here changes a result, so no stage depends on it."""
