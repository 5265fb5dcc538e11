"""The grid's results, gathered and printed."""
