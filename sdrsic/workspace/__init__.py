"""A workspace is a folder that runs the pipeline. This package makes, checks, runs and upgrades one."""
