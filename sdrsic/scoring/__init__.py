"""Caption and summary metrics, all scaled by 100."""
