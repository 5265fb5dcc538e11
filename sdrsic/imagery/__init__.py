"""Pixels, places and the plan: how paths become tiles of 8-bit RGB that know where they lie."""
