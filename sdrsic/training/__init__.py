"""Fitting any captioner to cached features and tokenized captions."""
