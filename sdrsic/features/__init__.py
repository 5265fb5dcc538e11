"""Frozen image encoders and the HDF5 files that cache their output."""
