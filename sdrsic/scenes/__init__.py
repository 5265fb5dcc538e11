"""Captioning many things at once, be they files or the tiles of a scene, into output that streams and resumes."""
