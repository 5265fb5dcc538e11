"""What every sequence model shares: the packed LSTM, beam search and the fit loop."""
