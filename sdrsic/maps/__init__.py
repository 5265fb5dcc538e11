"""Captions, search results or an index, drawn over their imagery in one HTML page."""
