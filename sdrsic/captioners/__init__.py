"""Caption decoders, one file per architecture, and the folder a trained one is saved in."""
