"""Scores of captions, all scaled by 100, and their significance."""
