"""From seeds to batches. Every sample is a pure function of a key and of stable ids."""
