"""Latent topics of captions: fitting LDA, and giving any caption its topic."""
