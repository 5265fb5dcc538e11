"""Fitting any model to cached features and tokenized captions: one loop, and a file for each way of teaching."""
