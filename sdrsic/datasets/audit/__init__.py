"""What a dataset holds, and what is odd about it."""
