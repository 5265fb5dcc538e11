"""The Python interface, which the commands call. Each function imports what it needs, so scoring loads no torch."""
