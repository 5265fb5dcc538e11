"""A user's dataset: reading, checking, splitting and tokenizing it. The downloads and the demo are here too."""
