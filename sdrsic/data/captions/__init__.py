"""The readers of caption files. Each turns one layout of annotations into the same entries."""
