"""From a network to captions: beam search, sampling, consensus and ensembles."""
