"""Baselines that choose one of the training captions. One file each, named in ``RETRIEVERS``."""
