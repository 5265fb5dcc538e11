"""Caption files, their audit, splits and tokens; downloads; the demo."""
