"""Step 2 of SD-RSIC: the pointer-generator and its pretraining."""
