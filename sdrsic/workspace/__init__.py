"""A folder that runs the pipeline: its grid, its links and its data."""
