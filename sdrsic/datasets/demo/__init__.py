"""Generated stand-ins for a dataset and a corpus. They exercise the pipeline; their scores mean nothing."""
