"""Annotation layouts, the files that ingestion writes, and the demo."""
