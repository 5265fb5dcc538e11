"""What every layout is read with: options, files as people save them, and tables."""
