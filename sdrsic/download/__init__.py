"""Fetching public datasets and corpora, and turning them into folders that `sdrsic add` accepts."""
