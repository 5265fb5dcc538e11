"""The grid's results, gathered, compared, printed and made into a page."""
