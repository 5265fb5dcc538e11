"""Image files and rasters to 8-bit RGB pixels."""
