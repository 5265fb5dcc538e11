"""Step 3 of SD-RSIC: summaries of the training captions, and the loss that they guide."""
