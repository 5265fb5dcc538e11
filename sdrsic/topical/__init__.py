"""Topic-specific captioning: training with topics, captioning under them, and the by-topic protocol."""
